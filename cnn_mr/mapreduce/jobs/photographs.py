"""Checks picture files, and shrinks the large ones. There is no reducer: the driver deals them into shards."""

from cnn_mr.datasets import parcels
from cnn_mr.datasets.photographs import as_stored
from cnn_mr.datasets.pixels import in_threads
from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob


class PhotographsJob(ShardJob):
    def mapper(self, _: None, parcel: Shard) -> Pairs:
        for number, photograph in enumerate(in_threads(as_stored, parcels.unpack(parcel), self.options.threads)):
            yield "photograph", (parcel.number, number, photograph)


if __name__ == "__main__":
    PhotographsJob.run()
