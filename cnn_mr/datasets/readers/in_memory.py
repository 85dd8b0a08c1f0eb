"""Lists of pictures that a Python program holds. Their paths count from the working folder."""

import logging
import os
from collections.abc import Collection, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.listing import LocalListing
from cnn_mr.datasets.readers.labels import split_by_folders
from cnn_mr.datasets.readers.labels.arrays import targets_of
from cnn_mr.datasets.readers.labels.limits import check_arrays
from cnn_mr.datasets.readers.labels.sheet import left_out
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables.finder import Finder
from cnn_mr.datasets.readers.tables.found import Found, not_samples, opened
from cnn_mr.datasets.readers.tables.records import Records
from cnn_mr.datasets.readers.workspace import Source, Workspace
from cnn_mr.datasets.samples import Files, Samples
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

FRAME = "the DataFrame"


class Frame(NamedTuple):
    """A pandas DataFrame, and room for what reading it takes."""

    rows: Any
    workspace: Workspace


def of_frame(given: Frame, reading: Reading) -> Samples:
    """It is read as its CSV would be."""
    found, source = table_in(given, reading)
    samples = found.samples(source)
    for note in samples.notes:
        log.warning("%s", note)
    return samples


def table_in(given: Frame, reading: Reading) -> tuple[Found, Source]:
    frame = with_its_index(given.rows)
    columns = [
        [None if is_missing else cell for cell, is_missing in zip(column.array, column.isna(), strict=True)]
        for _, column in frame.items()
    ]
    table, listing = Records(Path(FRAME), list(map(str, frame.columns)), columns), LocalListing(Path()).only(FRAME)
    source = Source(listing, reading, given.workspace)
    if not (found := opened(source, FRAME, table, Finder(listing))):
        raise not_samples(FRAME, [table])
    return found, source


def with_its_index(frame: Any) -> Any:
    """An index that is more than the rows' numbers is a column."""
    is_a_column = frame.index.name or frame.index.dtype.kind not in "iu"
    return frame.reset_index(allow_duplicates=True) if is_a_column else frame


def are_paths(images: Any) -> bool:
    return (
        isinstance(images, Collection)
        and getattr(images, "ndim", 1) == 1
        and isinstance(next(iter(images), None), str | os.PathLike)
    )


def of_paths(
    paths: Sequence[Any], labels: NDArray[Any], origin: str, classes: NDArray[Any] | None, reading: Reading
) -> Samples:
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise Error(f"{origin} has both paths and other things.\nGive only paths, or only arrays.")
    names = [os.fsdecode(path) for path in paths]
    if remote := next((name for name in names if "://" in name), None):
        raise Error(
            f"{origin} has the address {remote}, but must have local paths.\nGive a CSV that lies beside the pictures."
        )
    if labels.ndim not in (1, 2) or len(labels) != len(names):
        raise Error(f"{origin} has {len(names):,} paths, but its labels have the shape {labels.shape}.")
    check_arrays(labels, None, origin)
    if reading.skip_bad and labels.ndim == 1 and any(gaps := [label is None or label != label for label in labels]):
        for note in left_out(list(compress(names, gaps)), "picture", "with no label"):
            log.warning("%s", note)
        names, labels = [name for name, is_gap in zip(names, gaps, strict=True) if not is_gap], labels[~np.array(gaps)]
    samples = Samples.of(Files(LocalListing(Path()), names), targets_of(labels, origin, classes, reading), names)
    return split_by_folders(samples, names) if reading.splits_by_folders else samples
