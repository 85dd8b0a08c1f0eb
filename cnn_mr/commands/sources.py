"""Reads and decodes a source, for `prepare` and for the commands that take one in place of a data set."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cnn_mr.checkpoints.run import CHECKPOINTS
from cnn_mr.commands import dataframes
from cnn_mr.commands.dataframes import DataFrame, as_parquet
from cnn_mr.commands.options import RunnerOptions
from cnn_mr.datasets import readers
from cnn_mr.datasets.dataset import MANIFEST, NAMES, DataSet
from cnn_mr.datasets.identities import IDENTITIES
from cnn_mr.datasets.labels import TAGS
from cnn_mr.datasets.pixels import as_array
from cnn_mr.datasets.readers.arrays import as_samples
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables import is_prose
from cnn_mr.datasets.readers.workspace import Source, Workspace
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.storage import Location

# A path or an address, arrays of images and labels, or a table of them in Spark.
Given = str | tuple[ArrayLike, ArrayLike] | DataFrame


def called(given: Given, role: str = "source") -> str:
    if isinstance(given, DataFrame):
        return dataframes.NAME
    return given if isinstance(given, str) else f"the {role} array"


def as_dataset(given: Given, options: RunnerOptions) -> DataSet | None:
    """None if it is a source."""
    if not isinstance(given, str):
        return None
    found = (place := options.locate(given)).look()
    is_ours = (
        any(name.startswith("shard-") and ".parquet" not in name for name in found.names)
        or {CHECKPOINTS, "recipe.yaml"} <= found.names
    )
    is_source = found.kind == "file" or (found.names - {MANIFEST, NAMES, IDENTITIES} and not is_ours)
    return None if is_source else DataSet.open(place, found)


def listed(
    sources: Sequence[Given | None], options: RunnerOptions, reading: Reading, runner: Runner, workspace: Workspace
) -> list[Any]:
    """All are located first, since the first job takes along only the libraries for the storage that is in use."""
    places = [options.locate(given) if isinstance(given, str) else given for given in sources]
    places = [as_parquet(given, runner, workspace) if isinstance(given, DataFrame) else given for given in places]
    return [
        Source(workspace.listing(place), reading, workspace) if isinstance(place, Location) else place
        for place in places
    ]


def text_in(given: object) -> Path | None:
    """Its file, if it is a running text."""
    return given.path(given.listing.files[0]) if isinstance(given, Source) and is_prose(given) else None


def read(given: Source | tuple[ArrayLike, ArrayLike], role: str, reading: Reading) -> Samples:
    if isinstance(given, Source):
        samples, origin = readers.read(given._replace(reading=reading)), str(given.listing)
    else:
        reading.refuse_columns(origin := called(given, role))
        try:
            images, labels = as_array(given[0]), _as_labels(given[1], reading)
        except ValueError as error:
            raise Error(f"{origin} has images of different shapes.") from error
        if images.dtype.kind in "UO" and images.ndim == 1:
            raise Error(
                f"{origin} holds no pixels.\n"
                "For picture files, give their class folders, or a CSV with the columns `file` and `label`."
            )
        samples = as_samples(images, labels, origin, reading=reading)
    if None in samples.targets.distinct:
        unlabelled = (array.origin for array, rows in samples.pictures.arrays() if not samples.targets[rows].has_labels)
        raise Error(
            f"{next(unlabelled, origin)} has images but no labels.\n"
            "Name the labels `label` in a table, or `y` among arrays."
        )
    return samples


def _as_labels(given: Any, reading: Reading) -> NDArray[Any]:
    """Lists of tags may differ in length. A missing label must not turn into the word "nan"."""
    rows = given if reading.kind == TAGS and isinstance(given, list | tuple) else ()
    if rows and all(isinstance(row, list | tuple | set) for row in rows):
        is_ticked = len(set(map(len, rows))) == 1 and all(tag in (0, 1) for row in rows for tag in row)
        if not is_ticked:
            return np.fromiter(rows, object, len(rows))
    labels = np.asarray(given)
    return np.asarray(given, object) if labels.dtype.kind == "U" else labels


def runner_for(samples: Samples | None, runner: Runner, options: RunnerOptions) -> AbstractContextManager[Runner]:
    """Arrays and texts are read by this process, and so their shards are written here too."""
    if runner.is_on_this_machine or (samples and samples.pictures.are_encoded.all()):
        return nullcontext(runner)
    return options.inline().open_runner(claim=runner.settings.claim)
