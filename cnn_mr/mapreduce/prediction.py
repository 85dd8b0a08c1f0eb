"""The job of `predict`, whose inputs are cut into parts."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.readers.unlabelled import Input
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import Picture, Samples
from cnn_mr.mapreduce.jobs.prediction import PredictionJob
from cnn_mr.mapreduce.parcel import Parcel
from cnn_mr.mapreduce.pictures import delivered, files_a_task, libraries_for
from cnn_mr.mapreduce.reports import run_reporting
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import DECODER_MB, Needs, Work
from cnn_mr.models.model import AnyModel
from cnn_mr.storage import Location
from cnn_mr.tasks.task import Answer

# About a minute of a large network.
TASK_MULTIPLICATIONS = 2e12


class Part(NamedTuple):
    """Picture files, arrays, or one shard of a data set's split. `inputs` are what each sample is called."""

    inputs: Sequence[object]
    source: list[Picture] | Samples | tuple[DataSet, str, int]


class Predicted(NamedTuple):
    """The file that a task has written for a part, and the numbers and faults of the inputs that it lacks."""

    place: Location
    sha256: str
    faults: Sequence[tuple[int, str]]

    def answers(self) -> Iterator[Answer]:
        with self.place.on_this_machine() as path, path.open("rb") as file:
            yield from map(json.loads, file)
        self.place.parent.remove([self.place.name])


def parts_of(inputs: Sequence[Input], model: AnyModel) -> Iterator[Part]:
    most = math.ceil(TASK_MULTIPLICATIONS * model.recipe.batch / max(1, model.plan().multiplications) / 32) * 32
    each = files_a_task(sum(isinstance(given, Picture) for given in inputs), most)
    for _, group in groupby(inputs, lambda given: isinstance(given, Picture) or id(given)):
        pictures = []
        for given in group:
            if isinstance(given, Picture):
                pictures.append(given)
            elif isinstance(given, Samples):
                yield Part([f"{given.origin}[{row}]" for row in range(len(given.labels))], given)
            else:
                yield from _shards_of(*given)
        for own in (pictures[start : start + each] for start in range(0, len(pictures), each)):
            yield Part([picture.name for picture in own], own)


def _shards_of(dataset: DataSet, split: str) -> Iterator[Part]:
    names, counts = dataset.inputs_of(split), [shard.samples.get(split, 0) for shard in dataset.manifest.shards]
    for number, (count, end) in enumerate(zip(counts, accumulate(counts), strict=True)):
        if count:
            yield Part(names[end - count : end], (dataset, split, number))


def predict_parts(
    runner: Runner,
    model: AnyModel,
    parts: Sequence[Part],
    given: dict[str, Any],
    workspace: Workspace,
    take: Callable[[int, Predicted], None],
) -> None:
    """One job for all, none of which is of arrays. With `as_tables` among the `given`, tasks write users' CSV."""
    folder, pointers = runner.depot.lasting_folder("predict"), dict[int, list[Any]]()

    def task(part: Part) -> dict[str, Any]:
        named = {"names": list(map(workspace.shown, part.inputs))} if given["as_tables"] else {}
        if isinstance(part.source, list):
            pictures = delivered(runner, [workspace.whereabouts(own.file) for own in part.source], folder)
            return {"pictures": pictures, "labels": [own.label for own in part.source], **named}
        assert not isinstance(part.source, Samples)
        dataset, split, number = part.source
        if id(dataset) not in pointers:
            pointers[id(dataset)] = runner.pointers(dataset)
        return {"shard": pointers[id(dataset)][number], "split": split, "dataset": str(dataset.folder), **named}

    needs = Needs.to_run(model)
    needs = needs._replace(mapper_mb=needs.mapper_mb + DECODER_MB, useful_threads=max(2, needs.useful_threads))
    datasets = [part.source[0] for part in parts if isinstance(part.source, tuple)]
    given = given | {"datasets": {str(own.folder): own.manifest.inputs.fields() for own in datasets}}
    files = [own.file for part in parts if isinstance(part.source, list) for own in part.source]
    parcel, libraries = Parcel.of(model, runner.depot), libraries_for(runner, files, workspace)
    work = Work(PredictionJob, len(parts), map(task, parts), given, needs, parcel, folder, libraries=libraries)
    run_reporting(runner, work, lambda number, report: take(number, Predicted(*report)))
