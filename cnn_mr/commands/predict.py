"""`predict`: the class or the text of each image."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Unpack

from cnn_mr.commands import Code, StrPath, check_beam, open_to_use, output_file, require_images
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.parts_folder import PartsFolder
from cnn_mr.commands.predicting import Predicting
from cnn_mr.commands.runner_options import RunnerChoice, RunnerOptions
from cnn_mr.datasets.readers.unlabelled import inputs_in
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.errors import Error
from cnn_mr.mapreduce.pictures import Scout
from cnn_mr.mapreduce.prediction import Predicted, Search, parts_of
from cnn_mr.mapreduce.preparation import Progress
from cnn_mr.mapreduce.reports import in_order
from cnn_mr.models.predictions import Prediction, Table, prediction
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage import Location
from cnn_mr.tasks import task_for

Inputs = Annotated[StrPath | Sequence[StrPath], "For arrays, use cnn_mr.load(checkpoint).predict(images)."]
Emit = Callable[[Prediction], object]
_NOTHING = "every input is broken, so nothing was predicted."


@checked
def predict(
    checkpoint: StrPath,
    inputs: Inputs,
    *,
    out: StrPath | None = None,
    top: int = 1,
    beam: int = 1,
    split: str | None = None,
    skip_bad: bool = False,
    stages: int = 1,
    code: Code = (),
    backend: str = "auto",
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[RunnerOptions],
) -> Any:
    """Classify picture files, folders and archives of them, tables, files of arrays, or a data set's `split`.

    Returns a list. Each result has `input`, `label` and `probability`, and if `top` is more than 1, that many classes
    under `top`. A text is read greedily, or with a `beam` of that many prefixes, and is the `label`. `progress` is
    told how many inputs are done, and out of how many. For arrays in memory, see `load`.

    `out` is a .csv file to write the results to as well. Or it is a folder, where the tasks write them as parts, and
    where the same call goes on if it was stopped. Then only a summary is returned.
    """
    request = Request(checkpoint, inputs, RunnerChoice(**options), top, beam, split, skip_bad, stages, code, backend)
    if folder := request.folder_for(out):
        return request.into_folder(folder, progress)
    results: list[Prediction] = []
    request.stream(results.append, out, progress)
    return results


@dataclass(frozen=True)
class Request:
    """The arguments of `predict`."""

    checkpoint: StrPath
    inputs: StrPath | Sequence[StrPath]
    choice: RunnerChoice
    top: int
    beam: int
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
        if (text := os.fspath(out)).lower().endswith(".csv"):
            return None
        kind, is_named_as_a_file = place.kind(), text == "-" or re.search(r"\w\.[0-9]?[a-zA-Z][a-zA-Z0-9]{0,7}$", text)
        if kind == "file" or (is_named_as_a_file and kind == "missing"):
            raise Error(f"--out must be a folder, or a file ending in .csv, not {place}.")
        return place

    def stream(self, emit: Emit, out: StrPath | None, progress: Progress | None) -> int:
        """Hand on each result in order, as soon as its part is done. Returns their number."""
        put, sinks, count = None if out is None else output_file(self.choice.locate(out), ".csv"), [emit], 0

        def take(number: int, predicted: Predicted | None) -> None:
            nonlocal count
            names = job.names_in(part := job.parts[number], predicted)
            for answer, name in zip(predicted.answers() if predicted else job.answers_here(part), names, strict=False):
                for sink in sinks:
                    sink(prediction(name, answer, ranked=self.top > 1))
            count += len(names)
            job.advance(part)

        def run() -> None:
            job.run(range(len(job.parts)), in_order(take), as_tables=False)
            if not count:
                raise Error(_NOTHING)

        def write(path: Path) -> None:
            with path.open("wb") as file:
                sinks.append(Table(file).add)
                run()

        with self._opened(progress) as job:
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
                        table = Table(file)
                        for name, answer in zip(names, job.answers_here(part), strict=True):
                            table.add(prediction(name, answer, ranked=True))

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
        if self.top < 1:
            raise Error(f"--top must be 1 or more, not {self.top}.")
        checkpoint, places = self.checkpoint, self._places
        model = open_to_use(self.choice.locate(checkpoint)).with_code(
            read_modules(self.code), checkpoint, with_loss=False
        )
        model = model.for_inference(self.stages)
        require_images(model.task, checkpoint)
        check_beam(self.beam, model.task, checkpoint)
        with self.choice.runner(out) as runner, Workspace(Scout(runner)) as workspace:
            runner.homes, runner.holds_claim = [out] if out else [], False
            found, channels = (
                [own for place in places for own in inputs_in(place, self.split, workspace)],
                model.graph.input[0],
            )
            for given in found:
                if isinstance(given, tuple):
                    model.task.check_inputs(task_for(given[0].manifest.inputs), checkpoint, given[0].folder)
                elif isinstance(given, Path) and channels not in (1, 3):
                    raise Error(f"{checkpoint} takes {channels} channels, but pictures are read as 1 or 3.")
            search = Search(min(self.top, model.task.max_answers), self.beam)
            parts = list(parts_of(found, model))
            yield Predicting(runner, workspace, model, self.backend, search, self.skip_bad, parts, progress)
