"""Answers for some pictures, or for one split of a shard, and writes that as a part."""

import hashlib
import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.pixels import Target, decode_all
from cnn_mr.datasets.source import Images
from cnn_mr.datasets.whereabouts import contents_at
from cnn_mr.mapreduce.jobs.base import Job, shard_at
from cnn_mr.models.predictions import Columns, Table, Wanted, with_truth
from cnn_mr.storage.extents import Pile
from cnn_mr.tasks.task import Answer


class PredictionJob(Job):
    def mapper(self, number: int, part: dict[str, Any]) -> None:
        """A part with `names` is written as a CSV table. Any other is a line of JSON for each answer."""
        faults, wanted = list[tuple[int, str]](), Wanted(*self.given["wanted"])
        found = self._of_pictures(part, wanted, faults) if "pictures" in part else self._of_split(part, wanted)
        with Pile(self.folder, "part") as pile:
            if names := part.get("names"):
                table = Table(pile.file, Columns(self.model, wanted))
                for row, answer in found:
                    table.add({"input": names[row], **answer})
            else:
                pile.file.writelines(json.dumps(answer).encode() + b"\n" for _, answer in found)
            pile.file.seek(0)
            sha256 = hashlib.file_digest(pile.file, "sha256").hexdigest()  # type: ignore[call-overload]
        self.report(number, (pile.place, sha256, faults))

    def _of_split(self, part: dict[str, Any], wanted: Wanted) -> Iterator[tuple[int, Answer]]:
        with shard_at(0, *part["shard"]) as shard:
            labels = Inputs(**self.given["datasets"][part["dataset"]]).labels_spelt(shard.labels(part["split"]))
            answers = wanted.answers(self.model, self.model.loader(shard).images(part["split"]), len(labels))
            yield from enumerate(with_truth(*pair, self.model) for pair in zip(answers, labels, strict=True))

    def _of_pictures(
        self, part: dict[str, Any], wanted: Wanted, faults: list[tuple[int, str]]
    ) -> Iterator[tuple[int, Answer]]:
        waiting, target, pictures = deque[int](), Target.of(self.model.metadata.inputs), part["pictures"]

        def images() -> Iterator[Images]:
            for row, image in enumerate(decode_all(contents_at(pictures), target, self.threads)):
                if not isinstance(image, str):
                    waiting.append(row)
                    yield image[None]
                    continue
                faults.append((row, image))
                if not self.given["skip_bad"]:
                    return

        for answer in wanted.answers(self.model, images(), len(pictures)):
            yield (row := waiting.popleft()), with_truth(answer, part["labels"][row], self.model)


if __name__ == "__main__":
    PredictionJob.run()
