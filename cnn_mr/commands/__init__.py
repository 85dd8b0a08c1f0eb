"""One function for each command. Each returns what `--json` prints."""

import os
import platform
from collections.abc import Callable, Sequence
from pathlib import Path

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.checkpoints.run import Run, open_checkpoint
from cnn_mr.errors import Error
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.runners import Runner, Settings, make_runner
from cnn_mr.models.importing import import_model
from cnn_mr.storage import Local, Location
from cnn_mr.storage.location import Listing
from cnn_mr.tasks.decoding import MAX_BEAM
from cnn_mr.tasks.task import Task
from cnn_mr.training.pretrained import model_of_imported
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import model_of

# A local path, or an hdfs:// or s3:// address.
StrPath = str | os.PathLike[str]
# The Python files of a user's own layers and losses.
Code = StrPath | Sequence[StrPath]


def runner_for(
    name: str,
    configuration: Configuration,
    workers: int | None = None,
    threads: int | None = None,
    environment: StrPath | None = None,
    out: Location | None = None,
) -> Runner:
    """`out` is the run or data set that the jobs are for, which the caller keeps claimed while they run."""
    owner = f"{platform.node()} {out.absolute()}" if isinstance(out, Local) else str(out or "")
    return make_runner(
        name, Settings(configuration, workers, threads, Path(environment) if environment else None, owner)
    )


def each_of(paths: StrPath | Sequence[StrPath]) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def open_model(
    place: Location, found: Listing | None = None, which: Callable[[Run], Checkpoint] = Run.latest
) -> TrainingModel:
    """`place` is a checkpoint, a run, or another program's model."""
    found = found or place.look()
    imported = import_model(place, found)
    return model_of_imported(*imported) if imported else model_of(open_checkpoint(place, found, which))


def check_beam(beam: int, task: Task, checkpoint: object) -> None:
    if not 1 <= beam <= MAX_BEAM:
        raise Error(f"--beam must be from 1 to {MAX_BEAM:,}, not {beam}.")
    if beam > task.max_beam:
        raise Error(f"--beam is for reading texts, but {checkpoint} is for {task.subject}.")


def require_images(task: Task, checkpoint: object) -> None:
    if not task.takes_images:
        raise Error(
            f"{checkpoint} is for {task.subject}, and takes no images.\nUse `generate`, `evaluate` or `export`."
        )
