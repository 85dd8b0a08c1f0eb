"""Finds the likeliest classes or texts of each image in a split, or of each picture file in a parcel."""

from collections import deque
from collections.abc import Iterator

from cnn_mr.datasets import parcels
from cnn_mr.datasets.pixels import Target, decode_all
from cnn_mr.datasets.shard import Shard
from cnn_mr.datasets.source import Images
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob
from cnn_mr.models.inference import answers


class PredictionJob(ShardJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--split", help="without one, the input is a parcel")
        self.add_passthru_arg("--top", type=int)
        self.add_passthru_arg("--beam", type=int, default=1)

    def mapper(self, _: None, shard: Shard) -> Pairs:
        model, split, broken = self.model, self.options.split, dict[int, str]()
        count = shard.samples(split) if split else sum(shard.entry.samples.values())
        waiting = deque(range(count) if split else ())

        def pictures() -> Iterator[Images]:
            target = Target.of(model.metadata.inputs)
            for number, image in enumerate(decode_all(parcels.unpack(shard), target, self.options.threads)):
                if isinstance(image, str):
                    broken[number] = image
                else:
                    waiting.append(number)
                    yield image[None]

        images = model.loader(shard).images(split) if split else pictures()
        for answer in answers(model, images, count, self.options.top, self.options.beam):
            yield "prediction", (shard.number, waiting.popleft(), answer)
        for number, cause in broken.items():
            yield "prediction", (shard.number, number, cause)


if __name__ == "__main__":
    PredictionJob.run()
