"""Fits a new head, in one task, to the first `samples` of each shard of features."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cnn_mr.datasets.shard import Shard, write_shard
from cnn_mr.mapreduce.jobs.base import Job, Pairs, shard_at
from cnn_mr.storage.temporary import temporary_folder
from cnn_mr.training.head import feature_shape, fitted_head


class HeadJob(Job):
    def mapper(self, _: int, pointers: Sequence[Any]) -> Pairs:
        most, labels, blocks = self.given["samples"], [], []
        for number, own in enumerate(pointers):
            with shard_at(number, *own) as shard:
                labels.append(shard.labels("train")[:most])
                blocks.append(shard.images("train", 0, most).view(np.float32))
        with temporary_folder() as folder:
            splits = {"train": (np.concatenate(labels), blocks)}
            entry = write_shard(folder / "gathered", feature_shape(self.model), splits, "features")
            blocks.clear()
            weights, tally = fitted_head(self.model, Shard(0, folder / "gathered", entry))
        yield "head", (self.kept("weights", weights), tally)


if __name__ == "__main__":
    HeadJob.run()
