"""The jobs before a run's iterations: a frozen trunk's features, and the fit of a new head to them."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cnn_mr.checkpoints.run import FEATURES, Run
from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.manifest import Manifest, shard_name
from cnn_mr.datasets.shard import write_shard
from cnn_mr.datasets.source import Labels
from cnn_mr.errors import Error, os_errors
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.tensors import Shape
from cnn_mr.mapreduce.jobs.base import files_for
from cnn_mr.mapreduce.jobs.features import FeaturesJob
from cnn_mr.mapreduce.jobs.head import HeadJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import MB, Needs, Work
from cnn_mr.runtime.executor import Tally
from cnn_mr.storage import Local
from cnn_mr.storage.temporary import temporary_folder
from cnn_mr.training import head
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

SPLITS = ("train", "validation")

# One shard's, by split.
Features = Mapping[str, Sequence[tuple[Labels, Array]]]


def to_iterate_on(runner: Runner, dataset: DataSet, run: Run, model: TrainingModel) -> DataSet:
    """The run's features, which are computed unless it has them already, or `dataset` if it can use none."""
    samples = sum(map(dataset.manifest.samples, SPLITS))
    if not head.reuses_features(model, samples):
        return dataset
    with suppress(Error):
        (stored := DataSet.open(run.folder / FEATURES)).verify()
        return replace(stored, temporary=True)
    log.info("Computing the frozen layers' features of %s samples, once.", f"{samples:,}")
    with os_errors("store the features"), temporary_folder() as folder:
        manifest = _written(_computed(runner, dataset, model, SPLITS, samples), dataset.manifest, folder)
        shards = {name: (folder / name).read_bytes() for name in manifest.shard_names}
    run.store_features({**shards, MANIFEST: manifest.encode()})
    return DataSet(run.folder / FEATURES, manifest, temporary=True)


def fitted(runner: Runner, dataset: DataSet, model: TrainingModel) -> tuple[TrainingModel, Tally]:
    """`model` has only its head to train. `dataset` has its features, or else the images."""
    shards = len(dataset.manifest.shards)
    each = max(1, head.MOST_FITTED // head.feature_size(model) // shards)
    if dataset.manifest.holds == "features":
        with dataset.on_this_machine() as local:
            blocks = [
                (own.labels("train")[:each], own.images("train", 0, each).view(np.float32)) for own in local.shards
            ]
    else:
        log.info(
            "Fitting the head to the features of %s samples first.",
            f"{min(each * shards, dataset.manifest.samples('train')):,}",
        )
        blocks = [block for own in _computed(runner, dataset, model, ["train"], each) for block in own["train"]]
    with os_errors("store the features"), temporary_folder() as folder:
        gathered = DataSet(Local(folder), _written([{"train": blocks}], dataset.manifest, folder), temporary=True)
        # The features, and L-BFGS's history twice over.
        needs, size = Needs.to_run(model), sum(values.nbytes for _, values in blocks) + 400 * model.graph.weights.size
        needs = needs._replace(
            mapper_mb=needs.mapper_mb + size // MB, record_mb=math.ceil(6 * model.graph.weights.size / MB)
        )
        [(_, (weights, tally))] = runner.run(Work(HeadJob, gathered, 1, files_for(model.checkpoint), needs))
        runner.forget(gathered)
    return model.with_values(model.values._replace(weights=weights)), Tally(*tally)


def _computed(
    runner: Runner, dataset: DataSet, model: TrainingModel, splits: Sequence[str], most: int
) -> list[Features]:
    entries = dataset.manifest.shards
    options: dict[str, str | bytes] = {"splits": ",".join(splits), "samples": str(most), **files_for(model.checkpoint)}
    needs = Needs.to_run(model)._replace(
        record_mb=math.ceil(6 * max(MB, model.recipe.batch * head.feature_size(model)) / MB)
    )
    output = runner.run(Work(FeaturesJob, dataset, len(entries), options, needs))
    shards: list[dict[str, list[tuple[Labels, Array]]]] = [defaultdict(list) for _ in entries]
    for shard, split, _, (labels, values) in sorted((value for _, value in output), key=lambda value: value[:3]):
        shards[shard][split].append((labels, values))
    for entry, own in zip(entries, shards, strict=True):
        if any(
            sum(len(labels) for labels, _ in own.get(split, ())) != min(most, entry.samples.get(split, 0))
            for split in splits
        ):
            raise Error("the job's output lacks or repeats some features, so it was not used.")
    return list(shards)


def _written(shards: Sequence[Features], source: Manifest, folder: Path) -> Manifest:
    shape, entries = Shape(*shards[0]["train"][0][1].shape[1:]), []
    for number, own in enumerate(shards):
        splits = {
            split: (np.concatenate([labels for labels, _ in blocks]), [values for _, values in blocks])
            for split, blocks in own.items()
        }
        entries.append(write_shard(folder / shard_name(number), shape, splits, "features"))
    return source.changed(inputs=source.inputs.changed(shape=shape), shards=tuple(entries), named=False)
