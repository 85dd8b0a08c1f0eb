"""Measures the feature maps that batch normalisation sees. There is no reducer: the driver merges the few numbers."""

from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob
from cnn_mr.training.statistics import measure


class MeasuringJob(ShardJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--samples", type=int, help="of each shard; without it, all")

    def mapper(self, _: None, shard: Shard) -> Pairs:
        yield "moments", measure(self.model, shard, self.options.samples)


if __name__ == "__main__":
    MeasuringJob.run()
