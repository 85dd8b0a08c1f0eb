"""Writes shards, each from the samples that its order picks out of a spool."""

from typing import Any

from cnn_mr.datasets.writer import Order, carry_out
from cnn_mr.mapreduce.jobs.base import Job, Pairs


class WritingJob(Job):
    def mapper(self, number: int, order: Any) -> Pairs:
        yield "shard", (number, carry_out(Order(*order), self.folder))


if __name__ == "__main__":
    WritingJob.run()
