"""The job of `predict`. A task answers for some pictures, or for one split of a shard, and writes that as a part."""

import hashlib
import json
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple, cast

from cnn_mr.datasets.addresses import Address, contents_at
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.labels import Label
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.pixels import Target, decode_all
from cnn_mr.datasets.samples import Array, Samples
from cnn_mr.datasets.source import Images
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.pictures import delivered, files_a_task, libraries_for
from cnn_mr.mapreduce.reports import run_reporting
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, shards_of
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.work import DECODER_MB, Needs, Work
from cnn_mr.models.model import AnyModel
from cnn_mr.models.predictions import Columns, Table, Wanted, with_truth
from cnn_mr.storage import Location
from cnn_mr.storage.extents import ExtentWriter
from cnn_mr.tasks.task import Answer

# About a minute of a large network.
TASK_MULTIPLICATIONS = 2e12


class Prediction(NamedTuple):
    """Parts are written as users' CSV tables, or else as a line of JSON for each answer."""

    wanted: Wanted
    skip_bad: bool
    as_tables: bool
    datasets: Sequence[Inputs] = ()


class Pictures(NamedTuple):
    """`names` are for a table."""

    pictures: list[Address]
    labels: list[Label]
    names: list[str]


class Split(NamedTuple):
    """Of one shard. `dataset` is a number among those of the `Prediction`."""

    shard: ShardAddress
    split: str
    dataset: int
    names: list[str]


class Predicted(NamedTuple):
    """The file that a task has written for a part, and the numbers and faults of the inputs that it lacks."""

    place: Location
    sha256: str
    faults: Sequence[tuple[int, str]]

    def answers(self) -> Iterator[Answer]:
        with self.place.on_this_machine() as path, path.open("rb") as file:
            yield from map(json.loads, file)
        self.place.parent.remove([self.place.name])


class PredictionJob(MapJob[Prediction, Pictures | Split, Predicted]):
    def map(self, part: Pictures | Split) -> Predicted:
        model, faults = self.model(), list[tuple[int, str]]()
        found = self._of_pictures(model, part, faults) if isinstance(part, Pictures) else self._of_split(model, part)
        with ExtentWriter(self.folder, "part") as output:
            if self.given.as_tables:
                table = Table(output.file, Columns(model, self.given.wanted))
                for row, answer in found:
                    table.add({"input": part.names[row], **answer})
            else:
                output.file.writelines(json.dumps(answer).encode() + b"\n" for _, answer in found)
            output.file.seek(0)
            sha256 = hashlib.file_digest(output.file, "sha256").hexdigest()  # type: ignore[call-overload]
        self.report(predicted := Predicted(output.place, sha256, faults))
        return predicted

    def _of_split(self, model: AnyModel, part: Split) -> Iterator[tuple[int, Answer]]:
        with part.shard.opened() as shard:
            labels = self.given.datasets[part.dataset].targets_of(shard.labels(part.split))
            answers = self.given.wanted.answers(model, model.loader(shard).images(part.split), len(labels.numbers))
            yield from enumerate(with_truth(*pair, model) for pair in zip(answers, labels, strict=True))

    def _of_pictures(
        self, model: AnyModel, part: Pictures, faults: list[tuple[int, str]]
    ) -> Iterator[tuple[int, Answer]]:
        waiting, target = deque[int](), Target.of(model.metadata.inputs)

        def images() -> Iterator[Images]:
            for row, image in enumerate(decode_all(contents_at(part.pictures), target, self.threads)):
                if not isinstance(image, str):
                    waiting.append(row)
                    yield image[None]
                    continue
                faults.append((row, image))
                if not self.given.skip_bad:
                    return

        for answer in self.given.wanted.answers(model, images(), len(part.pictures)):
            yield (row := waiting.popleft()), with_truth(answer, part.labels[row], model)


class ShardOfSplit(NamedTuple):
    dataset: DataSet
    split: str
    number: int


class Part(NamedTuple):
    """Some rows of a table, or one shard of a data set's split. `inputs` are what each sample is called."""

    inputs: list[str]
    samples: Samples | None = None
    shard: ShardOfSplit | None = None

    @property
    def array(self) -> Array | None:
        return next((array for array, _ in self.samples.pictures.arrays()), None) if self.samples else None


# A table, or a data set and one of its splits.
Input = Samples | tuple[DataSet, str]


def parts_of(inputs: Sequence[Input], model: AnyModel) -> Iterator[Part]:
    """The files of inputs that follow each other share their parts."""

    def has_files(given: Input) -> bool:
        return not isinstance(given, tuple) and bool(given.pictures.are_encoded.all())

    most = math.ceil(TASK_MULTIPLICATIONS * model.recipe.batch / max(1, model.plan().multiplications) / 32) * 32
    each = files_a_task(sum(map(len, filter(has_files, inputs))), most)
    for are_files, run in groupby(inputs, has_files):
        if are_files:
            samples = Samples.joined(cast(list[Samples], list(run)))
            run = (samples[start : start + each] for start in range(0, len(samples), each))
        for given in run:
            yield from _parts_of_split(*given) if isinstance(given, tuple) else [Part(given.names.tolist(), given)]


def _parts_of_split(dataset: DataSet, split: str) -> Iterator[Part]:
    names, counts = dataset.inputs_of(split), [shard.samples.get(split, 0) for shard in dataset.manifest.shards]
    for number, (count, end) in enumerate(zip(counts, accumulate(counts), strict=True)):
        if count:
            yield Part(names[end - count : end], shard=ShardOfSplit(dataset, split, number))


def predict_parts(
    runner: Runner,
    model: AnyModel,
    parts: Sequence[Part],
    prediction: Prediction,
    take: Callable[[int, Predicted], None],
) -> None:
    """One job for all, none of which is of arrays."""
    folder = runner.depot.lasting_folder("predict")
    datasets = {part.shard.dataset.folder: part.shard.dataset for part in parts if part.shard}
    shards = {place: shards_of(runner.stage(dataset)) for place, dataset in datasets.items()}

    def input_for(part: Part) -> Pictures | Split:
        names = part.inputs if prediction.as_tables else []
        if part.samples:
            addresses = delivered(runner, part.samples.pictures.addresses(), folder)
            return Pictures(addresses, list(part.samples.targets), names)
        assert part.shard
        dataset, split, number = part.shard
        return Split(shards[dataset.folder][number], split, list(datasets).index(dataset.folder), names)

    needs = Needs.to_run(model)
    needs = needs._replace(mapper_mb=needs.mapper_mb + DECODER_MB, useful_threads=max(2, needs.useful_threads))
    given = prediction._replace(datasets=[dataset.manifest.inputs for dataset in datasets.values()])
    files = [part.samples.pictures for part in parts if part.samples]
    models, libraries = [ShippedModel.of(model, runner.depot)], libraries_for(runner, files)
    work = Work(PredictionJob, given, map(input_for, parts), len(parts), needs, models, folder, libraries=libraries)
    run_reporting(runner, work, take)
