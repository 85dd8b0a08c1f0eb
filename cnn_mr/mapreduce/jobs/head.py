"""Fits a new head, in one task, to a shard that has features from all the others."""

from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob
from cnn_mr.training.head import fitted_head


class HeadJob(ShardJob):
    def mapper(self, _: None, features: Shard) -> Pairs:
        yield "head", fitted_head(self.model, features)


if __name__ == "__main__":
    HeadJob.run()
