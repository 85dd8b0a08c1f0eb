"""Passes the first `samples` of each split through a network's frozen trunk, and writes their features as a shard."""

from pathlib import Path

from cnn_mr.datasets.shard import Shard, write_shard
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob, pointer
from cnn_mr.storage.extents import unique
from cnn_mr.training.head import feature_shape, features_of


class FeaturesJob(ShardJob):
    def mapper(self, number: int, shard: Shard) -> Pairs:
        most, shape, entries = self.given["samples"], feature_shape(self.model), []
        splits = {
            split: (shard.labels(split)[:most], features_of(self.model, shard, split, most))
            for split in filter(shard.samples, self.given["splits"])
        }

        def write(path: Path) -> None:
            entries.append(write_shard(path, shape, splits, "features"))

        self.folder.put({(name := unique("features")): write})
        yield "shard", (number, *pointer(self.folder / name, entries[0]))


if __name__ == "__main__":
    FeaturesJob.run()
