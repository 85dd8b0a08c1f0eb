"""Measures the feature maps that batch normalisation sees, which gives checkpoints the statistics of their weights."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.jobs.base import MapReduceJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, by_model, on_shards
from cnn_mr.mapreduce.shuffle import Key
from cnn_mr.training.contribution import in_shard_order
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.statistics import Merged, Moments, measure, samples_to_measure


class Measuring(NamedTuple):
    """`shards` has each model's number of them."""

    shards: list[int]
    on_all_samples: bool


class MeasuringJob(MapReduceJob[Measuring, ShardAddress, Moments, Array]):
    def map(self, address: ShardAddress) -> Iterator[tuple[Key, Moments]]:
        samples = None if self.given.on_all_samples else samples_to_measure(self.given.shards[address.model])
        with address.opened() as shard:
            yield Key(address.model), measure(self.model(address.model), shard, samples)

    def reduce(self, key: Key, moments: Iterator[Moments]) -> Array:
        return reduce(Merged.plus, in_shard_order(moments, range(self.given.shards[key.model])), Merged()).statistics


def measured(runner: Runner, trials: Sequence[Trial], on_all_samples: bool = False) -> list[Array]:
    """Each model's statistics, on its training samples or on enough of them."""
    work = on_shards(runner, MeasuringJob, Measuring([trial.shards for trial in trials], on_all_samples), trials)
    return [statistics for [statistics] in by_model(runner.run(work), [1] * len(trials))]


def with_statistics(model: TrainingModel, statistics: Array) -> TrainingModel:
    return model.with_values(model.values._replace(statistics=statistics)).amended(estimated_statistics=False)
