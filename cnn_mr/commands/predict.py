"""`predict`: the class, tags, quantities or text of each image."""

import hashlib
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Unpack

from cnn_mr.checkpoints.run import files_read
from cnn_mr.commands import Code, StrPath, check_beam, each_of, require_images
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.opening import open_to_use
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
from cnn_mr.mapreduce.reports import in_order
from cnn_mr.models.predictions import Columns, ParquetTable, Prediction, Table, Wanted
from cnn_mr.progress import Progress
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage import Location
from cnn_mr.storage.outputs import Output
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
    overwrite: bool = False,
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
    output = request.output_for(out, overwrite)
    if output and not is_a_table(out):
        return request.into_folder(output, progress)
    results: list[Prediction] = []
    request.stream(lambda _: results.append, output, progress)
    return results


def is_a_table(out: StrPath | None) -> bool:
    return out is not None and os.fspath(out).lower().endswith(tuple(_TABLES))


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

    def output_for(self, out: StrPath | None, overwrite: bool) -> Output | None:
        """A table, or else a folder."""
        if out is None:
            return None
        locate, text = self.choice.locate, os.fspath(out)
        inputs = [*self._places, *files_read(locate(self.checkpoint)), *map(locate, each_of(self.code))]
        output = Output(place := locate(out), inputs, overwrite)
        kind, is_named_as_a_file = place.kind(), text == "-" or re.search(r"\w\.[0-9]?[a-zA-Z][a-zA-Z0-9]{0,7}$", text)
        if not is_a_table(out) and (kind == "file" or (is_named_as_a_file and kind == "missing")):
            raise Error(f"--out must be a folder, or a file ending in .csv or .parquet, not {place}.")
        return output

    def stream(self, sink: Sink, out: Output | None, progress: Progress | None) -> int:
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

        with self._opened(progress) as job:
            emitters = [sink(job.columns)]
            out.write(form.kind, write, job.readers(out.place)) if out else run()
        return count

    def into_folder(self, out: Output, progress: Progress | None) -> dict[str, Any]:
        folder = PartsFolder(out)
        with self._opened(progress, out.place) as job, ExitStack() as held:
            plan, sizes = job.plan(self._places, self.split), [len(part.inputs) for part in job.parts]
            missing = held.enter_context(folder.claimed(plan, sizes, self.skip_bad, job.readers(out.place)))
            job.runner.holds_claim = True
            for part in (part for number, part in enumerate(job.parts) if number not in missing):
                job.advance(part)

            def take(number: int, predicted: Predicted | None) -> None:
                names = job.names_in(part := job.parts[number], predicted)
                if predicted:
                    shown = job.workspace.shown
                    skipped = [{"input": shown(part.inputs[row]), "cause": cause} for row, cause in predicted.faults]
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

    @property
    def _places(self) -> list[Location]:
        return list(map(self.choice.locate, each_of(self.inputs)))

    @contextmanager
    def _opened(self, progress: Progress | None, out: Location | None = None) -> Iterator[Predicting]:
        if self.wanted.top < 1:
            raise Error(f"--top must be 1 or more, not {self.wanted.top}.")
        checkpoint, places = self.checkpoint, self._places
        model = open_to_use(checkpoint, self.choice.storage, self.code).with_code(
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
