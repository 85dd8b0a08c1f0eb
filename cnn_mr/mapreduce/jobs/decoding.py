"""Decodes picture files. There is no reducer: the driver deals the images into shards."""

import json

from cnn_mr.datasets import parcels
from cnn_mr.datasets.pixels import Target, decode_all
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob


class DecodingJob(ShardJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_file_arg("--target", help="JSON: the size, the channels, the resizing, and the size to expect")

    def mapper(self, _: None, parcel: Shard) -> Pairs:
        with open(self.options.target, "rb") as file:
            size, channels, resizing, expected = json.load(file)
        target = Target(size and tuple(size), channels, resizing and Resizing(**resizing))
        for number, image in enumerate(decode_all(parcels.unpack(parcel), target, self.options.threads)):
            # An image of another size could be huge, and only its size is needed for the error.
            misfit = not isinstance(image, str) and list(image.shape[1:]) != expected
            yield "image", (parcel.number, number, image[:0] if misfit else image)


if __name__ == "__main__":
    DecodingJob.run()
