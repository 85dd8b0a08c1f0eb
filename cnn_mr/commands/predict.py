"""`predict`: the class, tags, quantities or text of each image."""

import hashlib
import io
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PlainValidator

from cnn_mr.checkpoints.run import files_read
from cnn_mr.commands import command
from cnn_mr.commands.dataframes import PandasFrame
from cnn_mr.commands.opening import open_for_answers
from cnn_mr.commands.options import (
    Beam,
    ComputingOptions,
    Model,
    Overwrite,
    Preprocessing,
    RunnerOptions,
    Split,
    Stages,
    check_beam,
)
from cnn_mr.commands.parts_folder import PartsFolder
from cnn_mr.commands.predicting import Predicting
from cnn_mr.datasets.cells import pyarrow_for
from cnn_mr.datasets.dataset import dataset_at
from cnn_mr.datasets.readers.options import Reading, ReadingOptions
from cnn_mr.datasets.readers.unlabelled import to_predict
from cnn_mr.datasets.readers.workspace import Source, Workspace
from cnn_mr.datasets.source import choose_split
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.listing import RemoteLister
from cnn_mr.mapreduce.jobs.prediction import Input, Predicted, parts_of
from cnn_mr.mapreduce.reports import in_order
from cnn_mr.mapreduce.runners import PendingClaim
from cnn_mr.models.model import AnyModel
from cnn_mr.models.predictions import ParquetTable, Prediction, Table, Wanted
from cnn_mr.options import Address, Addresses, Argument, Callback, Count, Flag, Keyword, Switch
from cnn_mr.storage import Location
from cnn_mr.storage.outputs import Output
from cnn_mr.tasks import task_for

_TABLES: dict[str, type[Table | ParquetTable]] = {".csv": Table, ".parquet": ParquetTable}
_NOTHING = "every input is broken, so nothing was predicted."


def _as_inputs(value: object) -> object:
    if isinstance(value, PandasFrame):
        raise ValueError("a path or a list of paths\nGive the DataFrame's column of paths.")
    if isinstance(value, np.ndarray) and value.dtype.kind not in "UO":
        raise ValueError("a path or a list of paths\nFor arrays, use cnn_mr.load(checkpoint).predict(images).")
    return value


def _as_stream(value: Any) -> Any:
    if isinstance(value, io.TextIOBase) or not hasattr(value, "write"):
        raise ValueError("a file that is open to write bytes")
    return value


class PredictOptions(ComputingOptions, ReadingOptions, RunnerOptions):
    checkpoint: Model
    inputs: Annotated[
        Addresses,
        BeforeValidator(_as_inputs),
        Argument("Pictures, folders, archives, tables or data sets.", "INPUT..."),
    ]
    out: Annotated[
        Address | None, Flag("A .csv or .parquet table to write, or a folder for a CSV from each task.", "FILE|FOLDER")
    ] = None
    top: Annotated[Count, Flag("How many classes to give for each.", "K")] = 1
    beam: Beam = 1
    embeddings: Annotated[Switch, Flag("Add the vector that the network's head is given.")] = False
    split: Split = None
    preprocessing: Preprocessing = ()
    stages: Stages = 1
    overwrite: Overwrite = False
    progress: Annotated[Callback, Keyword("Is told how many inputs are done, and out of how many.")] = None
    each: Annotated[Callback, Keyword("Is given each result as it comes. Then only a summary is returned.")] = None
    csv: Annotated[
        Annotated[IO[bytes], PlainValidator(_as_stream)] | None,
        Keyword("A binary file to write the rows to as they come."),
    ] = None

    @property
    def places(self) -> list[Location]:
        return list(map(self.locate, self.inputs))


@command
def predict(options: PredictOptions) -> Any:
    """Give each image's class, tags, quantities or text.

    The result is a list, whose items have `input`, `label` and `probability`, and with `top`, that many classes under
    `top`. Tags come as `labels` and `probabilities`, and quantities as `values`. Labelled input adds `true_label`,
    `true_labels` or `true_values`. A finished run adds `novelty`, which is over 1 for a picture unlike those that it
    was trained on. For arrays in memory, see `load`.

    If `out` is a folder, the tasks write the results there as parts, and the same call goes on if it was stopped. Then
    `each` is not called, and only a summary is returned.
    """
    output = _output(options)
    if output and not is_a_table(options.out):
        return _into_folder(options, output)
    results: list[Prediction] = []
    count = _stream(options, options.each or results.append, output)
    return {"out": options.out, "predictions": count} if options.each else results


def is_a_table(out: str | None) -> bool:
    return out is not None and out.lower().endswith(tuple(_TABLES))


def _output(options: PredictOptions) -> Output | None:
    """A table, or else a folder."""
    if (out := options.out) is None:
        return None
    inputs = [*options.places, *files_read(options.locate(options.checkpoint)), *map(options.locate, options.code)]
    output = Output(place := options.locate(out), inputs, options.overwrite)
    if is_a_table(out):
        return output
    kind, is_named_as_a_file = place.kind(), out == "-" or re.search(r"\w\.[0-9]?[a-zA-Z][a-zA-Z0-9]{0,7}$", out)
    if kind == "file" or (is_named_as_a_file and kind == "missing"):
        raise Error(f"--out must be a folder, or a file ending in .csv or .parquet, not {place}.")
    if options.csv:
        raise Error(f"--csv prints the rows, but with --out {out} the tasks write them.\nChoose one of the two.")
    return output


def _stream(options: PredictOptions, each: Callable[[Prediction], object], out: Output | None) -> int:
    """Hand on each result in order, as soon as its part is done. Returns their number."""
    form, count = _TABLES[f".{str(out.place if out else 'csv').rpartition('.')[2].lower()}"], 0
    if out and form is ParquetTable:
        pyarrow_for(out.place)
    if out:
        out.require_room_for(form.kind)

    def take(number: int, predicted: Predicted | None) -> None:
        nonlocal count
        names = job.names_in(part := job.parts[number], predicted)
        for answer, name in zip(predicted.answers() if predicted else job.answers_here(part), names, strict=False):
            for emit in emitters:
                emit({"input": name, **answer})
        count += len(names)
        job.advance(part)

    def run() -> None:
        job.run(range(len(job.parts)), in_order(take), as_tables=False)
        if not count:
            raise Error(_NOTHING)

    def write(path: Path) -> None:
        with path.open("wb") as file, form(file, job.columns) as table:
            emitters.append(table.add)
            run()

    with _opened(options) as job:
        emitters = [Table(options.csv, job.columns).add, each] if options.csv else [each]
        out.write(form.kind, write, job.readers(out.place)) if out else run()
    return count


def _into_folder(options: PredictOptions, out: Output) -> dict[str, Any]:
    folder, claim = PartsFolder(out), PendingClaim()
    with _opened(options, out.place, claim) as job, ExitStack() as held:
        plan, sizes = job.plan(options.places, options.split), [len(part.inputs) for part in job.parts]
        missing = held.enter_context(folder.claimed(plan, sizes, options.skip_bad, job.readers(out.place)))
        claim.set_result(None)
        for part in (part for number, part in enumerate(job.parts) if number not in missing):
            job.advance(part)

        def take(number: int, predicted: Predicted | None) -> None:
            names = job.names_in(part := job.parts[number], predicted)
            if predicted:
                skipped = [{"input": part.inputs[row], "cause": cause} for row, cause in predicted.faults]
                folder.commit(number, predicted.place, predicted.sha256, skipped)
            else:
                table = Table(file := io.BytesIO(), job.columns)
                for name, answer in zip(names, job.answers_here(part), strict=True):
                    table.add({"input": name, **answer})
                folder.commit(number, file.getvalue(), hashlib.sha256(file.getbuffer()).hexdigest(), [])
            job.advance(part)

        job.run(sorted(missing), take, as_tables=True)
        if folder.skipped == job.total:
            raise Error(_NOTHING)
    counts = {"predictions": job.total - folder.skipped, "skipped": folder.skipped}
    return {"out": str(out.place), **counts, "parts": len(job.parts), "new_parts": len(missing)}


@contextmanager
def _opened(
    options: PredictOptions, out: Location | None = None, claim: PendingClaim | None = None
) -> Iterator[Predicting]:
    checkpoint, places = options.checkpoint, options.places
    model = open_for_answers(checkpoint, options.storage, options.code, options.stages, options.preprocessing)
    check_beam(options.beam, model.task, checkpoint)
    if options.top > 1 == model.task.max_answers and model.task.takes_photographs:
        raise Error(f"--top is for classes and texts, but {checkpoint} is for {model.task.subject}.")
    reading = options.reading.for_model(model.metadata.inputs).changed(needs_labels=False)
    model = model.with_levels(options.levels(model.metadata.inputs.levels))
    with options.open_runner(out, claim) as runner, Workspace(RemoteLister(runner)) as workspace:
        found = [_input(place, options, model, reading, workspace) for place in places]
        top, parts = min(options.top, model.task.max_answers), list(parts_of(found, model))
        labelled = any(part.samples is None or part.samples.targets.has_labels for part in parts)
        wanted = Wanted(top, options.beam, options.embeddings, labelled)
        yield Predicting(runner, workspace, model, options.backend, wanted, options.skip_bad, parts, options.progress)


def _input(place: Location, options: PredictOptions, model: AnyModel, reading: Reading, workspace: Workspace) -> Input:
    """Labels of another kind than the model's are left out."""
    if dataset := dataset_at(place):
        workspace.sources.append(place)
        model.task.check_inputs(task_for(dataset.manifest.inputs), options.checkpoint, dataset.folder)
        return dataset, choose_split(dataset.manifest.class_counts, options.split, place)
    samples = to_predict(Source(workspace.listing(place), reading, workspace), options.split)
    if samples.prepared:
        (levels := model.metadata.inputs.levels).require_fitting(
            samples.prepared.inputs.levels, place, options.checkpoint
        )
        if levels.changes_bytes:
            raise Error(f"{place} holds a data set, which has its bands and range already.\nUnpack it first.")
    return samples if samples.targets.kind == model.metadata.inputs.kind else samples.without_labels()
