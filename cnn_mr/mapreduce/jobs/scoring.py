"""Scores a checkpoint on one split. There is no reducer: the driver adds up the few numbers."""

import numpy as np

from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob
from cnn_mr.models.inference import score


class ScoringJob(ShardJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--split")
        self.add_passthru_arg("--beam", type=int, default=1)
        self.add_file_arg("--classes", help="a .npy file with the network's number for each class of the data set")

    def mapper(self, _: None, shard: Shard) -> Pairs:
        classes = np.load(self.options.classes) if self.options.classes else None
        yield "score", score(self.model, shard, self.options.split, classes, self.options.beam)


if __name__ == "__main__":
    ScoringJob.run()
