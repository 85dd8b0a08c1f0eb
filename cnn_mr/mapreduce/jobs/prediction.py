"""Finds the likeliest classes or texts of some picture files, or of one split of a shard, and writes them as a part."""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from cnn_mr.datasets.pixels import Target, decode_all
from cnn_mr.datasets.source import Images
from cnn_mr.datasets.whereabouts import contents_at
from cnn_mr.mapreduce.jobs.base import Job, shard_at
from cnn_mr.models.inference import answers
from cnn_mr.models.predictions import Table, prediction
from cnn_mr.storage.extents import Pile
from cnn_mr.tasks.task import Answer


class PredictionJob(Job):
    def mapper(self, number: int, part: dict[str, Any]) -> None:
        """A part with `names` is written as a CSV table. Any other is a line of JSON for each answer."""
        faults, top = list[tuple[int, str]](), self.given["top"]
        found = self._of_pictures(part["pictures"], faults) if "pictures" in part else self._of_split(part)
        with Pile(self.folder, "part") as pile:
            if names := part.get("names"):
                (table := Table(pile.file)).begin(top)
                for row, answer in found:
                    table.add(prediction(names[row], answer, ranked=True))
            else:
                pile.file.writelines(json.dumps(answer).encode() + b"\n" for _, answer in found)
        self.report(number, (pile.place, faults))

    def _of_split(self, part: dict[str, Any]) -> Iterator[tuple[int, Answer]]:
        with shard_at(0, *part["shard"]) as shard:
            images, count = self.model.loader(shard).images(part["split"]), shard.samples(part["split"])
            yield from enumerate(
                answers(self.model, images, self.model.scorer(count), self.given["top"], self.given["beam"])
            )

    def _of_pictures(self, pictures: list[Any], faults: list[tuple[int, str]]) -> Iterator[tuple[int, Answer]]:
        waiting, target = deque[int](), Target.of(self.model.metadata.inputs)

        def images() -> Iterator[Images]:
            for row, image in enumerate(decode_all(contents_at(pictures), target, self.threads)):
                if not isinstance(image, str):
                    waiting.append(row)
                    yield image[None]
                    continue
                faults.append((row, image))
                if not self.given["skip_bad"]:
                    return

        for answer in answers(
            self.model, images(), self.model.scorer(len(pictures)), self.given["top"], self.given["beam"]
        ):
            yield waiting.popleft(), answer


if __name__ == "__main__":
    PredictionJob.run()
