"""Reads and decodes a source, for `prepare` and for the commands that take one in place of a data set."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cnn_mr.checkpoints.run import CHECKPOINTS
from cnn_mr.checkpoints.study import STUDY, TRIALS
from cnn_mr.commands import dataframes
from cnn_mr.commands.dataframes import DataFrame, PandasFrame
from cnn_mr.commands.options import RunnerOptions
from cnn_mr.datasets import readers
from cnn_mr.datasets.dataset import MANIFEST, NAMES, DataSet, has_shards
from cnn_mr.datasets.identities import IDENTITIES
from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.pixels import as_array
from cnn_mr.datasets.readers import in_memory
from cnn_mr.datasets.readers.arrays import as_samples
from cnn_mr.datasets.readers.classes import with_labelled_splits, with_one_spelling
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables import is_prose
from cnn_mr.datasets.readers.workspace import Source, Workspace
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.storage import Location

# A path or an address, images or their paths and their labels, or a table of them.
Given = str | tuple[ArrayLike, ArrayLike] | DataFrame | PandasFrame


def called(given: Given, role: str = "source") -> str:
    if isinstance(given, DataFrame | PandasFrame):
        return in_memory.FRAME
    return given if isinstance(given, str) else f"the {role} array"


def all_called(given: Sequence[Given]) -> str:
    first, others = called(given[0]), len(given) - 1
    if not others:
        return first
    return f"{first} with {others:,} other {'source' if others == 1 else 'sources'}"


def as_dataset(given: Given, options: RunnerOptions) -> DataSet | None:
    """None if it is a source."""
    if not isinstance(given, str):
        return None
    found = (place := options.locate(given)).look()
    is_ours = has_shards(found.names) or {CHECKPOINTS, "recipe.yaml"} <= found.names or {STUDY, TRIALS} <= found.names
    is_source = found.kind == "file" or (found.names - {MANIFEST, NAMES, IDENTITIES} and not is_ours)
    return None if is_source else DataSet.open(place, found)


def listed(
    sources: Sequence[Given | None], options: RunnerOptions, reading: Reading, runner: Runner, workspace: Workspace
) -> list[Any]:
    """All are located first, since the first job takes along only the libraries for the storage that is in use."""
    places: list[object] = [options.locate(given) if isinstance(given, str) else given for given in sources]
    places = [_as_readable(given, runner, workspace) for given in places]
    return [
        Source(workspace.listing(place), reading, workspace) if isinstance(place, Location) else place
        for place in places
    ]


def _as_readable(given: object, runner: Runner, workspace: Workspace) -> object:
    if isinstance(given, PandasFrame):
        return (
            dataframes.saved(given, workspace) if dataframes.holds_bytes(given) else in_memory.Frame(given, workspace)
        )
    return dataframes.as_parquet(given, runner, workspace) if isinstance(given, DataFrame) else given


def text_in(given: object) -> Path | None:
    """Its file, if it is a running text."""
    return given.path(given.listing.files[0]) if isinstance(given, Source) and is_prose(given) else None


def read(given: Source | in_memory.Frame | tuple[ArrayLike, ArrayLike], role: str, reading: Reading) -> Samples:
    if isinstance(given, Source):
        samples, origin = readers.read(given._replace(reading=reading)), str(given.listing)
    elif isinstance(given, in_memory.Frame):
        samples, origin = in_memory.of_frame(given, reading), in_memory.FRAME
    else:
        reading.refuse_columns(origin := called(given, role))
        samples = _of_pair(*given, origin, reading)
    if None in samples.targets.distinct:
        unlabelled = (array.origin for array, rows in samples.pictures.arrays() if not samples.targets[rows].has_labels)
        raise Error(
            f"{next(unlabelled, origin)} has images but no labels.\n"
            "Name the labels `label` in a table, or `y` among arrays."
        )
    if samples.prepared and not reading.known:
        return samples
    return with_labelled_splits(with_one_spelling(samples, reading.known), origin, reading.known)


def _of_pair(images: Any, labels: Any, origin: str, reading: Reading) -> Samples:
    names = (
        np.array(list(map(str, labels.columns))) if isinstance(labels, PandasFrame) and labels.shape[1] > 1 else None
    )
    try:
        labels = _as_labels(labels, reading)
        if in_memory.are_paths(images):
            return in_memory.of_paths(list(images), labels, origin, names, reading)
        images = as_array(images)
    except ValueError as error:
        raise Error(f"{origin} has images or labels of different shapes.") from error
    if images.dtype.kind in "UO" and images.ndim == 1:
        raise Error(f"{origin} holds neither pixels nor paths.")
    return as_samples(images, labels, origin, names, reading)


def _as_labels(given: Any, reading: Reading) -> NDArray[Any]:
    """Lists of tags may differ in length. A missing label must not turn into the word "nan"."""
    if hasattr(given, "isna") and np.any(given.isna()):  # pandas has several marks for that.
        given = np.where(given.isna(), np.array(None), given.astype(object))
    rows = given if reading.kind != VALUES and isinstance(given, list | tuple) else ()
    if rows and all(isinstance(row, list | tuple | set) for row in rows):
        is_ticked = len(set(map(len, rows))) == 1 and all(
            tag in (0, 1, -1, None) or tag != tag for row in rows for tag in row
        )
        if not is_ticked and (reading.kind == TAGS or len(set(map(len, rows))) > 1):
            return np.fromiter(rows, object, len(rows))
    labels = np.asarray(given)
    return np.asarray(given, object) if labels.dtype.kind == "U" else labels


def runner_for(samples: Samples | None, runner: Runner, options: RunnerOptions) -> AbstractContextManager[Runner]:
    """Arrays and texts are read by this process, and so their shards are written here too."""
    if runner.is_on_this_machine or (samples and samples.pictures.are_encoded.all()):
        return nullcontext(runner)
    return options.inline().open_runner(claim=runner.settings.claim)
