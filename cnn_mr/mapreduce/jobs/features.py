"""Passes samples through a network's frozen trunk. There is no reducer: the driver stores the features."""

from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob
from cnn_mr.training.head import features_of


class FeaturesJob(ShardJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--splits", help="with commas between")
        self.add_passthru_arg("--samples", type=int, help="the most of each split of a shard")

    def mapper(self, _: None, shard: Shard) -> Pairs:
        for split in filter(shard.samples, self.options.splits.split(",")):
            for number, block in enumerate(features_of(self.model, shard, split, self.options.samples)):
                yield "features", (shard.number, split, number, block)


if __name__ == "__main__":
    FeaturesJob.run()
