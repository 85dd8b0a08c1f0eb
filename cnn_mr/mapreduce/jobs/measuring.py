"""Measures the feature maps that batch normalisation sees, on about `samples` of each shard, or on all."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob
from cnn_mr.training.contribution import in_shard_order
from cnn_mr.training.statistics import Merged, Moments, measure


class MeasuringJob(ShardJob):
    def mapper(self, _: int, shard: Shard) -> Pairs:
        yield "moments", measure(self.model, shard, self.given["samples"])

    def reducer(self, key: str, values: Iterator[Any]) -> Pairs:
        parts = in_shard_order(map(Moments._make, values), range(self.given["shards"]))
        yield "statistics", reduce(Merged.plus, parts, Merged()).statistics


if __name__ == "__main__":
    MeasuringJob.run()
