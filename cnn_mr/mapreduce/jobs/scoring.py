"""Scores a checkpoint on one split. There is no reducer: the driver adds up the few numbers."""

from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob
from cnn_mr.models.inference import score


class ScoringJob(ShardJob):
    def mapper(self, _: int, shard: Shard) -> Pairs:
        with self.progress() as advance:
            result = score(self.model, shard, self.given["split"], self.given["classes"], self.given["beam"], advance)
        yield "score", result


if __name__ == "__main__":
    ScoringJob.run()
