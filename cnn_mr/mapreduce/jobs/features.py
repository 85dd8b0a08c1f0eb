"""Passes samples through networks' frozen trunks, and writes their features as shards."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cnn_mr.checkpoints.run import FEATURES, Run
from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.manifest import ShardEntry, shard_name
from cnn_mr.datasets.shard import write_shard
from cnn_mr.errors import Error
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.reports import run_metered
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, by_model, on_shards
from cnn_mr.progress import Meter
from cnn_mr.storage import Location
from cnn_mr.storage.extents import unique
from cnn_mr.training import head
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.upgrade import as_hashed

log = logging.getLogger(__name__)

SPLITS = ("train", "validation")


class Selection(NamedTuple):
    """The first `samples` of these splits, in each shard."""

    splits: Sequence[str]
    samples: int


class FeaturesJob(MapJob[list[Selection], ShardAddress, ShardAddress]):
    def map(self, address: ShardAddress) -> ShardAddress:
        model, entries = self.model(address.model), list[ShardEntry]()
        splits, most = self.given[address.model]

        def features(split: str) -> Iterator[Array]:
            for block in head.features_of(model, shard, split, most):
                advance(len(block))
                yield block

        def write(path: Path) -> None:
            content = {split: (shard.labels(split)[:most], features(split)) for split in filter(shard.samples, splits)}
            entries.append(write_shard(path, head.feature_shape(model), content, "features"))

        with address.opened() as shard, self.progress() as advance:
            self.folder.put({(name := unique("features")): write})
        return address._replace(place=self.folder / name, entry=entries[0])


def compute_features(
    runner: Runner, trials: Sequence[Trial], selections: list[Selection], folder: Location
) -> list[Sequence[ShardAddress]]:
    """Each trial's shards of them, which lie in `folder`."""
    total = sum(
        min(most, shard.samples.get(split, 0))
        for trial, (splits, most) in zip(trials, selections, strict=True)
        for shard in trial.dataset.manifest.shards
        for split in splits
    )
    work = replace(on_shards(runner, FeaturesJob, selections, trials), folder=folder)
    shards = run_metered(runner, work, total, Meter("Computed the features of"))
    return by_model(shards, [trial.shards for trial in trials])


def to_iterate_on(runner: Runner, dataset: DataSet, run: Run, model: TrainingModel) -> DataSet:
    """The run's features, which are computed unless it has them already, or `dataset` if it can use none."""
    if not head.reuses_features(model, _samples(dataset)):
        return dataset
    if stored := stored_features(run.folder, dataset, model):
        return stored
    run.require_room_for_features()
    with runner.depot.folder("features") as folder:
        return keep_features(run, dataset, model, all_features(runner, Trial(model, dataset), folder))


def all_features(runner: Runner, trial: Trial, folder: Location) -> Sequence[ShardAddress]:
    """Of the training and validation samples, in `folder`. There are none if the model could not reuse them."""
    if not head.reuses_features(trial.model, samples := _samples(trial.dataset)):
        return ()
    log.info("Computing the frozen layers' features of %s samples, once.", f"{samples:,}")
    return compute_features(runner, [trial], [Selection(SPLITS, samples)], folder)[0]


def keep_features(run: Run, dataset: DataSet, model: TrainingModel, shards: Sequence[ShardAddress]) -> DataSet:
    manifest = dataset.manifest.changed(
        inputs=dataset.manifest.inputs.changed(shape=head.feature_shape(model)),
        shards=tuple(shard.entry for shard in shards),
        named=False,
        names_sha256=None,
        made_from=_made_from(dataset, model),
    )
    run.store_features({**{shard_name(shard.number): shard.place for shard in shards}, MANIFEST: manifest.encode()})
    return DataSet(run.folder / FEATURES, manifest, temporary=True)


def _samples(dataset: DataSet) -> int:
    return sum(map(dataset.manifest.samples, SPLITS))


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
    settings = [dataset.manifest.fingerprint, as_hashed(metadata.inputs.fields()), layers, model.recipe.precision, code]
    digest = hashlib.sha256(json.dumps(settings).encode())
    for values in trunk.values:
        digest.update(values.data)
    return digest.hexdigest()
