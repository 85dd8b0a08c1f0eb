"""`predict`: the class or the text of each image."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.checkpoints.run import open_checkpoint
from cnn_mr.commands import Code, StrPath, check_beam, output_file, require_images, runner_for
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.load import fitted_to, model_here
from cnn_mr.datasets.readers.unlabelled import Input, inputs_in
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import Samples
from cnn_mr.errors import Error
from cnn_mr.mapreduce import per_image
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.nodes import choose_backend
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.reports.predictions import as_csv
from cnn_mr.storage import Location
from cnn_mr.training.decoding import MAX_BEAM
from cnn_mr.training.model import in_stages, with_code
from cnn_mr.training.scoring import Answer
from cnn_mr.training.user_code import read_modules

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
    runner: str = "inline",
    conf_path: StrPath | None = None,
    mrjob_args: Sequence[str] = (),
    workers: int | None = None,
    threads: int | None = None,
    environment: StrPath | None = None,
    backend: str = "auto",
) -> list[dict[str, Any]]:
    """Classify picture files, folders and archives of them, tables, files of arrays, or a data set's `split`.

    Each result has `input`, `label` and `probability`, and if `top` is more than 1, that many classes under `top`.
    A text is read greedily, or with a `beam` of that many prefixes, and is the `label`.
    `out` is a .csv file to write the results to as well. For arrays in memory, see `load`.
    """
    addresses = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if top < 1:
        raise Error(f"--top must be 1 or more, not {top}.")
    configuration = Configuration(conf_path, mrjob_args)
    places = list(map(configuration.storage.locate, addresses))
    write = None if out is None else _table_in(configuration.storage.locate(out), places)
    loaded = open_checkpoint(configuration.storage.locate(checkpoint))
    loaded = in_stages(with_code(loaded, read_modules(code), checkpoint, with_loss=False), stages)
    known, results = loaded.facts.inputs, []
    require_images(known, checkpoint)
    check_beam(beam, known, checkpoint)
    search = per_image.Search(min(top, len(known.classes) if known.kind == "classes" else MAX_BEAM), beam)
    with Workspace() as workspace, runner_for(runner, configuration, workers, threads, environment) as tasks:
        found = [it for place in places for it in inputs_in(place, split, workspace)]
        for it in found:
            if isinstance(it, tuple):
                known.require_shape_of(it[0].manifest.inputs, checkpoint, it[0].folder)
            elif isinstance(it, Path) and known.shape.maps not in (1, 3):
                raise Error(f"{checkpoint} takes {known.shape.maps} channels, but pictures are read as 1 or 3.")
        for name, answer in _answers(tasks, loaded, backend, search, found):
            if isinstance(answer, str):
                if not skip_bad:
                    raise Error(f"{name} {answer}.\nFix or remove it, or pass --skip-bad to leave such files out.")
                log.warning("Skipped %s, which %s.", workspace.shown(name), answer)
                continue
            ranked = [{"label": label, "probability": it} for label, it in zip(*answer, strict=True)]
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
    tasks: Runner, checkpoint: Checkpoint, backend: str, search: per_image.Search, inputs: Iterable[Input]
) -> Iterator[tuple[object, Answer | str]]:
    on_nodes = cache(lambda: choose_backend(tasks, backend, checkpoint)[0])
    for are_files, group in groupby(inputs, lambda it: isinstance(it, Path)):
        if are_files:
            paths = [it for it in group if isinstance(it, Path)]
            yield from zip(paths, per_image.predicted_files(tasks, on_nodes(), search, paths), strict=True)
            continue
        for it in group:
            if isinstance(it, tuple):
                dataset, split = it
                tasks.stage(dataset)
                answers = per_image.predicted_split(tasks, on_nodes(), search, dataset, split)
                yield from zip(dataset.inputs_of(split), answers, strict=True)
            elif isinstance(it, Samples):  # Sending these pixels anywhere would take longer than scoring them.
                model = model_here(checkpoint, backend, tasks.settings.threads)
                for row, answer in enumerate(model.answers(fitted_to(model, it), len(it.labels), *search)):
                    yield f"{it.origin}[{row}]", answer
