"""Fits new heads to the features of their frozen trunks, each in one task if that can hold them all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.shard import Shard, write_shard
from cnn_mr.datasets.source import Labels
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.jobs.base import Input, Job, MapJob, Output
from cnn_mr.mapreduce.jobs.head_in_parts import fit_in_parts, needs_to_fit, parts_needed
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, shards_of
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.work import Work
from cnn_mr.runtime.executor import Tally
from cnn_mr.storage import Location
from cnn_mr.storage.arrays import AnyArray
from cnn_mr.storage.temporary import temporary_folder
from cnn_mr.training import head
from cnn_mr.training.recipe import TrainingModel


class Features(NamedTuple):
    """The first `samples` of each of the `splits`, in each shard."""

    shards: Sequence[ShardAddress]
    samples: int
    splits: Sequence[str]

    @classmethod
    def of(cls, runner: Runner, trial: Trial, splits: Sequence[str]) -> "Features":
        """As many as one task holds, evenly from the trial's shards of features."""
        samples = max(1, head.most_samples(trial.model) // trial.shards)
        return cls(shards_of(runner.stage(trial.dataset)), samples, splits)

    @contextmanager
    def gathered(self, model: TrainingModel) -> Iterator[Shard]:
        """As one shard."""
        labels, blocks = defaultdict[str, list[Labels]](list), defaultdict[str, list[Array]](list)
        for address in self.shards:
            with address.opened() as shard:
                for split in filter(shard.samples, self.splits):
                    labels[split].append(shard.labels(split)[: self.samples])
                    blocks[split].append(shard.images(split, 0, self.samples).view(np.float32))
        with temporary_folder() as folder:
            splits = {split: (np.concatenate(labels[split]), blocks.pop(split)) for split in labels}
            entry = write_shard(folder / "gathered", head.feature_shape(model), splits, "features")
            splits.clear()
            yield Shard(0, folder / "gathered", entry)


class HeadJob(MapJob[None, Features, tuple[AnyArray, Tally]]):
    def map(self, features: Features) -> tuple[AnyArray, Tally]:
        with features.gathered(model := self.model(self.number)) as shard:
            weights, tally = head.fitted_head(model, shard)
        return self.kept("weights", weights), tally


def fit_heads(runner: Runner, trials: Sequence[Trial], folder: Location) -> list[tuple[AnyArray, Tally]]:
    """Each model has only its head to train, and its data set has its features. The weights lie in `folder`."""
    small = {number: trial for number, trial in enumerate(trials) if parts_needed(trial) == 1}
    large = {number: trial for number, trial in enumerate(trials) if number not in small}
    fitted = dict[int, tuple[AnyArray, Tally]]()
    for chosen, fit in ((small, _fit_in_one_task), (large, fit_in_parts)):
        if chosen:
            fitted.update(zip(chosen, fit(runner, list(chosen.values()), folder), strict=True))
    return [fitted[number] for number in range(len(trials))]


def _fit_in_one_task(runner: Runner, trials: Sequence[Trial], folder: Location) -> list[tuple[AnyArray, Tally]]:
    inputs = [Features(shards_of(runner.stage(data)), data.manifest.samples("train"), ["train"]) for _, data in trials]
    return runner.run(on_features(runner, HeadJob, trials, inputs, folder))


def on_features(
    runner: Runner,
    job: type[Job[None, Input, Output]],
    trials: Sequence[Trial],
    inputs: Sequence[Input],
    folder: Location,
) -> Work[None, Input, Output]:
    """With one task for each trial."""
    models = [ShippedModel.of(trial.model, runner.depot) for trial in trials]
    return Work(job, None, inputs, len(inputs), needs_to_fit(trials), models, folder)
