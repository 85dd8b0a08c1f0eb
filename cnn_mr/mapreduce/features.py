"""The jobs before a run's iterations: a frozen trunk's features, and the fit of a new head to them."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cnn_mr.checkpoints.run import FEATURES, Run
from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.manifest import ShardEntry, shard_name
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.features import FeaturesJob
from cnn_mr.mapreduce.jobs.head import HeadJob
from cnn_mr.mapreduce.parcel import Parcel
from cnn_mr.mapreduce.reports import run_metered
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import MB, Needs, Work
from cnn_mr.progress import Meter
from cnn_mr.runtime.executor import Tally
from cnn_mr.storage import Location
from cnn_mr.training import head
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

SPLITS = ("train", "validation")


def to_iterate_on(runner: Runner, dataset: DataSet, run: Run, model: TrainingModel) -> DataSet:
    """The run's features, which are computed unless it has them already, or `dataset` if it can use none."""
    samples = sum(map(dataset.manifest.samples, SPLITS))
    if not head.reuses_features(model, samples):
        return dataset
    if stored := stored_features(run.folder, dataset, model):
        return stored
    run.require_room_for_features()
    log.info("Computing the frozen layers' features of %s samples, once.", f"{samples:,}")
    with runner.depot.folder("features") as folder:
        places, entries = zip(*_computed(runner, dataset, model, SPLITS, samples, folder), strict=True)
        inputs = dataset.manifest.inputs.changed(shape=head.feature_shape(model))
        manifest = dataset.manifest.changed(
            inputs=inputs,
            shards=tuple(ShardEntry(**own) for own in entries),
            named=False,
            names_sha256=None,
            made_from=_made_from(dataset, model),
        )
        run.store_features({**{shard_name(n): place for n, place in enumerate(places)}, MANIFEST: manifest.encode()})
    return DataSet(run.folder / FEATURES, manifest, temporary=True)


def stored_features(run: Location, dataset: DataSet, model: TrainingModel) -> DataSet | None:
    """Those in the run's folder, if they are whole and this trunk has made them of this data set."""
    with suppress(Error):
        stored = DataSet.open(run / FEATURES)
        if model.frozen_cut and stored.manifest.made_from == _made_from(dataset, model):
            stored.verify()
            return replace(stored, temporary=True)
    return None


def _made_from(dataset: DataSet, model: TrainingModel) -> str:
    """A hash of all that decides them."""
    trunk, metadata = model.trunk(), model.metadata
    layers = [model.recipe.layers[entry].fields() for entry in dict.fromkeys(node.entry for node in trunk.graph.nodes)]
    code = {name: metadata.code[name] for node in trunk.graph.nodes for name in node.op.user_modules()}
    settings = [dataset.manifest.fingerprint, metadata.inputs.fields(), layers, model.recipe.precision, code]
    digest = hashlib.sha256(json.dumps(settings).encode())
    for values in trunk.values:
        digest.update(values.data)
    return digest.hexdigest()


def fitted(runner: Runner, dataset: DataSet, model: TrainingModel) -> tuple[TrainingModel, Tally]:
    """`model` has only its head to train. `dataset` has its features, or else the images."""
    shards, size = len(dataset.manifest.shards), head.feature_shape(model).size
    each = max(1, head.MOST_FITTED // size // shards)
    samples = min(each * shards, dataset.manifest.samples("train"))
    with runner.depot.folder("head") as folder:
        if dataset.manifest.holds == "features":
            pointers: Sequence[Any] = runner.pointers(dataset)
        else:
            log.info("Fitting the head to the features of %s samples first.", f"{samples:,}")
            pointers = _computed(runner, dataset, model, ["train"], each, folder)
        # The features, and L-BFGS's history twice over.
        needs, held = Needs.to_run(model), 4 * samples * size + 400 * model.graph.weights.size
        needs = needs._replace(mapper_mb=needs.mapper_mb + held // MB)
        work = Work(HeadJob, 1, [pointers], {"samples": each}, needs, Parcel.of(model, runner.depot), folder)
        [(_, (weights, tally))] = runner.run(work)
        return model.with_values(model.values._replace(weights=np.asarray(weights))), Tally(*tally)


def _computed(
    runner: Runner, dataset: DataSet, model: TrainingModel, splits: Sequence[str], most: int, folder: Location
) -> list[Any]:
    """A pointer to each shard of features."""
    shards, given = len(dataset.manifest.shards), {"splits": splits, "samples": most}
    work = Work(FeaturesJob, shards, dataset, given, Needs.to_run(model), Parcel.of(model, runner.depot), folder)
    total = sum(min(most, shard.samples.get(split, 0)) for shard in dataset.manifest.shards for split in splits)
    output = run_metered(runner, work, total, Meter("Computed the features of"))
    written = sorted((value for _, value in output), key=lambda value: value[0])
    if [number for number, *_ in written] != list(range(shards)):
        raise Error("the job's output lacks or repeats some features, so it was not used.")
    return [own for _, *own in written]
