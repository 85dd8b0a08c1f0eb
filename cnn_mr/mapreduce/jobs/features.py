"""Passes the first `samples` of each split through a network's frozen trunk, and writes their features as a shard."""

from collections.abc import Iterator
from pathlib import Path

from cnn_mr.datasets.shard import Shard, write_shard
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob, pointer
from cnn_mr.storage.extents import unique
from cnn_mr.training.head import feature_shape, features_of


class FeaturesJob(ShardJob):
    def mapper(self, number: int, shard: Shard) -> Pairs:
        most, shape, entries = self.given["samples"], feature_shape(self.model), []

        def features(split: str) -> Iterator[Array]:
            for block in features_of(self.model, shard, split, most):
                advance(len(block))
                yield block

        def write(path: Path) -> None:
            names = filter(shard.samples, self.given["splits"])
            splits = {split: (shard.labels(split)[:most], features(split)) for split in names}
            entries.append(write_shard(path, shape, splits, "features"))

        with self.progress() as advance:
            self.folder.put({(name := unique("features")): write})
        yield "shard", (number, *pointer(self.folder / name, entries[0]))


if __name__ == "__main__":
    FeaturesJob.run()
