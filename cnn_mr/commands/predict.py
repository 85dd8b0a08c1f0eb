"""`predict`: the class, tags, quantities or text of each image."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Unpack

from cnn_mr.commands import Code, StrPath, check_beam, open_to_use, output_file, require_images
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.parts_folder import PartsFolder
from cnn_mr.commands.predicting import Predicting
from cnn_mr.commands.runner_options import RunnerChoice
from cnn_mr.commands.source_options import SourceOptions, taken_apart
from cnn_mr.datasets.cells import pyarrow_for
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.unlabelled import inputs_in, is_labelled, labelled_as
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import Picture, Samples
from cnn_mr.errors import Error
from cnn_mr.mapreduce.pictures import Scout
from cnn_mr.mapreduce.prediction import Predicted, parts_of
from cnn_mr.mapreduce.preparation import Progress
from cnn_mr.mapreduce.reports import in_order
from cnn_mr.models.predictions import Columns, ParquetTable, Prediction, Table, Wanted
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage import Location
from cnn_mr.tasks import task_for

Inputs = Annotated[StrPath | Sequence[StrPath], "For arrays, use cnn_mr.load(checkpoint).predict(images)."]
# Is told a table's columns, and returns the function that takes each row.
Sink = Callable[[Columns], Callable[[Prediction], object]]
_TABLES: dict[str, type[Table | ParquetTable]] = {".csv": Table, ".parquet": ParquetTable}
_NOTHING = "every input is broken, so nothing was predicted."


@checked
def predict(
    checkpoint: StrPath,
    inputs: Inputs,
    *,
    out: StrPath | None = None,
    top: int = 1,
    beam: int = 1,
    embeddings: bool = False,
    split: str | None = None,
    skip_bad: bool = False,
    stages: int = 1,
    code: Code = (),
    backend: str = "auto",
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[SourceOptions],
) -> Any:
    """Classify picture files, folders and archives of them, tables, files of arrays, or a data set's `split`.

    Returns a list. Each result has `input`, `label` and `probability`, and if `top` is more than 1, that many classes
    under `top`. A text is read greedily, or with a `beam` of that many prefixes, and is the `label`. `progress` is
    told how many inputs are done, and out of how many. For arrays in memory, see `load`.

    Tags come as `labels` and `probabilities`, and quantities as `values`. Labelled input adds `true_label`,
    `true_labels` or `true_values`, and `embeddings` adds `embedding`.

    `out` is a .csv or .parquet file to write the results to as well. Or it is a folder, where the tasks write them as
    parts, and where the same call goes on if it was stopped. Then only a summary is returned.
    """
    wanted = Wanted(top, beam, embeddings)
    request = Request(checkpoint, inputs, *taken_apart(options), wanted, split, skip_bad, stages, code, backend)
    if folder := request.folder_for(out):
        return request.into_folder(folder, progress)
    results: list[Prediction] = []
    request.stream(lambda _: results.append, out, progress)
    return results


@dataclass(frozen=True)
class Request:
    """The arguments of `predict`."""

    checkpoint: StrPath
    inputs: StrPath | Sequence[StrPath]
    choice: RunnerChoice
    reading: Reading
    wanted: Wanted
    split: str | None
    skip_bad: bool
    stages: int
    code: Code
    backend: str

    def folder_for(self, out: StrPath | None) -> Location | None:
        """None if there is no `out`, or if it is a table."""
        if out is None:
            return None
        place = self.choice.locate(out)
        if any(map(place.is_same_as, self._places)):
            raise Error(f"{place} is one of the inputs, and would be lost.\nChoose another --out.")
        if (text := os.fspath(out)).lower().endswith(tuple(_TABLES)):
            return None
        kind, is_named_as_a_file = place.kind(), text == "-" or re.search(r"\w\.[0-9]?[a-zA-Z][a-zA-Z0-9]{0,7}$", text)
        if kind == "file" or (is_named_as_a_file and kind == "missing"):
            raise Error(f"--out must be a folder, or a file ending in .csv or .parquet, not {place}.")
        return place

    def stream(self, sink: Sink, out: StrPath | None, progress: Progress | None) -> int:
        """Hand on each result in order, as soon as its part is done. Returns their number."""
        suffix, count = "" if out is None else os.path.splitext(out)[1].lower() or ".csv", 0
        put = None if out is None else output_file(self.choice.locate(out), suffix)
        if suffix == ".parquet":
            pyarrow_for(out)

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
            with path.open("wb") as file, _TABLES[suffix](file, job.columns) as table:
                emitters.append(table.add)
                run()

        with self._opened(progress) as job:
            emitters = [sink(job.columns)]
            put(write) if put else run()
        return count

    def into_folder(self, out: Location, progress: Progress | None) -> dict[str, Any]:
        folder = PartsFolder(out)
        with (
            self._opened(progress, out) as job,
            folder.claimed(job.plan(self._places, self.split), self.skip_bad) as missing,
        ):
            job.runner.holds_claim = True
            for part in (part for number, part in enumerate(job.parts) if number not in missing):
                job.advance(part)

            def take(number: int, predicted: Predicted | None) -> None:
                names = job.names_in(part := job.parts[number], predicted)

                def write(path: Path) -> None:
                    with path.open("wb") as file:
                        table = Table(file, job.columns)
                        for name, answer in zip(names, job.answers_here(part), strict=True):
                            table.add({"input": name, **answer})

                faults = predicted.faults if predicted else ()
                skipped = [{"input": job.workspace.shown(part.inputs[row]), "cause": cause} for row, cause in faults]
                folder.commit(number, predicted.place if predicted else write, skipped)
                job.advance(part)

            job.run(sorted(missing), take, as_tables=True)
            if folder.skipped == job.total:
                raise Error(_NOTHING)
        counts = {"predictions": job.total - folder.skipped, "skipped": folder.skipped}
        return {"out": str(out), **counts, "parts": len(job.parts), "new_parts": len(missing)}

    @property
    def _places(self) -> list[Location]:
        return list(
            map(self.choice.locate, [self.inputs] if isinstance(self.inputs, str | os.PathLike) else self.inputs)
        )

    @contextmanager
    def _opened(self, progress: Progress | None, out: Location | None = None) -> Iterator[Predicting]:
        if self.wanted.top < 1:
            raise Error(f"--top must be 1 or more, not {self.wanted.top}.")
        checkpoint, places = self.checkpoint, self._places
        model = open_to_use(self.choice.locate(checkpoint)).with_code(
            read_modules(self.code), checkpoint, with_loss=False
        )
        model = model.for_inference(self.stages)
        require_images(model.task, checkpoint)
        check_beam(self.wanted.beam, model.task, checkpoint)
        if self.wanted.top > 1 == model.task.max_answers and model.task.takes_photographs:
            raise Error(f"--top is for classes and texts, but {checkpoint} is for {model.task.subject}.")
        reading = replace(self.reading.for_model(model.metadata.inputs), needs_labels=False)
        model = model.amended(inputs=model.metadata.inputs.changed(bits=reading.bits))
        with self.choice.runner(out) as runner, Workspace(Scout(runner)) as workspace:
            runner.homes, runner.holds_claim = [out] if out else [], False
            found, channels = (
                [own for place in places for own in inputs_in(place, self.split, workspace, reading)],
                model.graph.input[0],
            )
            for given in found:
                if not isinstance(given, Picture | Samples):
                    model.task.check_inputs(task_for(given[0].manifest.inputs), checkpoint, given[0].folder)
                elif isinstance(given, Picture) and channels not in (1, 3):
                    raise Error(f"{checkpoint} takes {channels} channels, but pictures are read as 1 or 3.")
            found = [labelled_as(given, model.metadata.inputs.kind) for given in found]
            top, parts = min(self.wanted.top, model.task.max_answers), list(parts_of(found, model))
            wanted = self.wanted._replace(top=top, labelled=any(map(is_labelled, found)))
            yield Predicting(runner, workspace, model, self.backend, wanted, self.skip_bad, parts, progress)
