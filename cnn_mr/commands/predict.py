"""`predict`: the class or the text of each image."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Unpack

from cnn_mr.commands import Code, StrPath, check_beam, open_model, output_file, require_images
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.load import fitted_to, model_here
from cnn_mr.commands.runner_options import RunnerChoice, RunnerOptions
from cnn_mr.datasets.readers.unlabelled import Input, inputs_in
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import Samples
from cnn_mr.errors import Error
from cnn_mr.mapreduce import per_image
from cnn_mr.mapreduce.nodes import choose_backend
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.models import inference
from cnn_mr.reports.predictions import as_csv
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage import Location
from cnn_mr.tasks import task_for
from cnn_mr.tasks.task import Answer
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)


@checked
def predict(
    checkpoint: StrPath,
    inputs: Annotated[StrPath | Sequence[StrPath], "For arrays, use cnn_mr.load(checkpoint).predict(images)."],
    *,
    out: StrPath | None = None,
    top: int = 1,
    beam: int = 1,
    split: str | None = None,
    skip_bad: bool = False,
    stages: int = 1,
    code: Code = (),
    backend: str = "auto",
    **options: Unpack[RunnerOptions],
) -> list[dict[str, Any]]:
    """Classify picture files, folders and archives of them, tables, files of arrays, or a data set's `split`.

    Each result has `input`, `label` and `probability`, and if `top` is more than 1, that many classes under `top`.
    A text is read greedily, or with a `beam` of that many prefixes, and is the `label`.
    `out` is a .csv file to write the results to as well. For arrays in memory, see `load`.
    """
    addresses = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if top < 1:
        raise Error(f"--top must be 1 or more, not {top}.")
    choice = RunnerChoice(**options)
    places = list(map(choice.locate, addresses))
    write = None if out is None else _table_in(choice.locate(out), places)
    model = open_model(choice.locate(checkpoint)).with_code(read_modules(code), checkpoint, with_loss=False)
    model, results = model.for_inference(stages), []
    require_images(model.task, checkpoint)
    check_beam(beam, model.task, checkpoint)
    search, channels = per_image.Search(min(top, model.task.max_answers), beam), model.graph.input.channels
    with Workspace() as workspace, choice.runner() as runner:
        found = [given for place in places for given in inputs_in(place, split, workspace)]
        for given in found:
            if isinstance(given, tuple):
                model.task.check_inputs(task_for(given[0].manifest.inputs), checkpoint, given[0].folder)
            elif isinstance(given, Path) and channels not in (1, 3):
                raise Error(f"{checkpoint} takes {channels} channels, but pictures are read as 1 or 3.")
        for name, answer in _answers(runner, model, backend, search, found):
            if isinstance(answer, str):
                if not skip_bad:
                    raise Error(f"{name} {answer}.\nFix or remove it, or pass --skip-bad to leave such files out.")
                log.warning("Skipped %s, which %s.", workspace.shown(name), answer)
                continue
            ranked = [{"label": label, "probability": share} for label, share in zip(*answer, strict=True)]
            results.append({"input": workspace.shown(name), **ranked[0], **({"top": ranked} if top > 1 else {})})
    if not results:
        raise Error("every input is broken, so nothing was predicted.")
    if write:
        write(as_csv(results))
    return results


def _table_in(out: Location, inputs: Iterable[Location]) -> Callable[[bytes], None]:
    if not str(out).lower().endswith(".csv"):
        raise Error(f"--out must be a file ending in .csv, not {out}.")
    if any(map(out.is_same_as, inputs)):
        raise Error(f"{out} is one of the inputs, and would be lost.\nChoose another --out.")
    return output_file(out, ".csv")


def _answers(
    runner: Runner, model: TrainingModel, backend: str, search: per_image.Search, inputs: Iterable[Input]
) -> Iterator[tuple[object, Answer | str]]:
    on_nodes = cache(lambda: choose_backend(runner, backend, model)[0])
    for are_files, group in groupby(inputs, lambda given: isinstance(given, Path)):
        if are_files:
            paths = [given for given in group if isinstance(given, Path)]
            yield from zip(paths, per_image.predicted_files(runner, on_nodes(), search, paths), strict=True)
            continue
        for given in group:
            if isinstance(given, tuple):
                dataset, split = given
                runner.stage(dataset)
                answers = per_image.predicted_split(runner, on_nodes(), search, dataset, split)
                yield from zip(dataset.inputs_of(split), answers, strict=True)
            elif isinstance(given, Samples):  # Sending these pixels anywhere would take longer than scoring them.
                here = model_here(model, backend, runner.settings.threads)
                for row, answer in enumerate(
                    inference.answers(here, fitted_to(here, given), len(given.labels), *search)
                ):
                    yield f"{given.origin}[{row}]", answer
