"""One function for each command. Each returns what `--json` prints."""

import logging
import os
import platform
from collections.abc import Callable, Sequence
from pathlib import Path

from cnn_mr.checkpoints.run import open_checkpoint
from cnn_mr.errors import Error
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.runners import Runner, Settings, make_runner
from cnn_mr.models.importing import import_model
from cnn_mr.storage import Local, Location
from cnn_mr.storage.location import Content, Listing
from cnn_mr.tasks.decoding import MAX_BEAM
from cnn_mr.tasks.task import Task
from cnn_mr.training.pretrained import model_of_imported
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import model_of

log = logging.getLogger(__name__)

ESTIMATED = (
    "batch normalisation has only estimated statistics, which can cost several points of accuracy. "
    "They are measured when the run ends, so let it finish, with --resume if it was stopped"
)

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


def output_file(place: Location, *suffixes: str) -> Callable[[Content], None]:
    """A function that writes the file. It may replace another only of its own kind, so that a slip loses no data."""
    kind, name = place.look().kind, place.name
    if kind == "folder" or (kind == "file" and not name.lower().endswith(suffixes)):
        raise Error(f"{place} exists, and is not a file ending in {suffixes[0]}.\nChoose another --out.")
    return lambda content: place.parent.put({name: content})


def open_model(place: Location, found: Listing | None = None) -> TrainingModel:
    """`place` is a checkpoint, a run, which means its latest, or another program's model."""
    found = found or place.look()
    imported = import_model(place, found)
    return model_of_imported(*imported) if imported else model_of(open_checkpoint(place, found))


def open_to_use(place: Location) -> TrainingModel:
    """As `open_model`, for its answers."""
    if (model := open_model(place)).metadata.estimated_statistics:
        log.warning("%s: %s.", place, ESTIMATED)
    return model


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
