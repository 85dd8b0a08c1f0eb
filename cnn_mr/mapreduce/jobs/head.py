"""Fits new heads to the features of their frozen trunks, each in one task."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.shard import Shard, write_shard
from cnn_mr.datasets.source import Labels
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.jobs.base import Input, Job, MapJob, Output
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, shards_of
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.work import MB, Needs, Work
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
    def among(cls, shards: Sequence[ShardAddress], trial: Trial, splits: Sequence[str]) -> "Features":
        """As many as one task holds."""
        return cls(shards, _samples_a_shard(trial), splits)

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
    return runner.run(on_features(runner, HeadJob, trials, features_for(runner, trials, ["train"]), folder))


def features_for(runner: Runner, trials: Sequence[Trial], splits: Sequence[str]) -> list[Features]:
    return [Features.among(shards_of(runner.stage(trial.dataset)), trial, splits) for trial in trials]


def on_features(
    runner: Runner,
    job: type[Job[None, Input, Output]],
    trials: Sequence[Trial],
    inputs: Sequence[Input],
    folder: Location,
) -> Work[None, Input, Output]:
    """With one task for each trial."""
    models = [ShippedModel.of(trial.model, runner.depot) for trial in trials]
    return Work(job, None, inputs, len(inputs), Needs.of_all(map(_needs, trials)), models, folder)


def _samples_a_shard(trial: Trial) -> int:
    return max(1, head.MOST_FITTED // head.feature_shape(trial.model).size // trial.shards)


def _samples(trial: Trial) -> int:
    return min(_samples_a_shard(trial) * trial.shards, trial.dataset.manifest.samples("train"))


def _needs(trial: Trial) -> Needs:
    """A task holds the features, and L-BFGS's history twice over."""
    held = 4 * _samples(trial) * head.feature_shape(trial.model).size + 400 * trial.model.graph.weights.size
    needs = Needs.to_run(trial.model)
    return needs._replace(mapper_mb=needs.mapper_mb + held // MB)
