"""Brings picture files and tasks together. They are read where they lie, unless the nodes cannot reach them there."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from cnn_mr.datasets.addresses import Address, contents_at
from cnn_mr.datasets.cells import Cell
from cnn_mr.datasets.pixels import content_of, is_heic
from cnn_mr.datasets.samples import Cells, Pictures
from cnn_mr.errors import os_errors
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.storage import Local, Location, UserStorage
from cnn_mr.storage.extents import Extent, ExtentWriter, unique

# Pictures are cut into this many tasks, unless that would give each fewer than the second, or more than the third.
TASKS, LEAST_FILES, MOST_FILES = 32, 256, 4000
# Of large pictures, at the least.
TILES_A_TASK = 64


def files_a_task(files: int, most: int = MOST_FILES) -> int:
    """It does not depend on the runner, so one may go on with another's work."""
    return min(most, MOST_FILES, max(LEAST_FILES, math.ceil(files / TASKS)))


def are_reached(runner: Runner, pictures: Sequence[Address]) -> bool:
    places = (picture.file if isinstance(picture, Extent | Cell) else picture for picture in pictures)
    return all(runner.reaches(place, is_a_file=True) for place in places if isinstance(place, Local | UserStorage))


def delivered(runner: Runner, pictures: list[Address], folder: Location) -> list[Address]:
    """One task's. If it could not read them, they are uploaded to `folder` as one file."""
    if are_reached(runner, pictures):
        return pictures
    with ExtentWriter(folder, "pictures") as upload:
        contents = (content_of(file) if isinstance(file, Path) else file for file in contents_at(pictures))
        return [content if isinstance(content, str) else upload.add(content) for content in contents]


def delivered_large(runner: Runner, picture: Address, folder: Location) -> Address:
    """Likewise for a file that many tasks read by windows. It is never held whole."""
    if are_reached(runner, [picture]):
        return picture
    if isinstance(picture, Local):
        folder.put({(name := unique("picture")): picture.path})
        with os_errors(f"read {picture}"):
            return Extent(folder / name, 0, picture.path.stat().st_size)
    assert isinstance(picture, Extent)
    with ExtentWriter(folder, "picture") as upload:
        return upload.add_extent(picture)


def libraries_for(runner: Runner, columns: Sequence[Pictures]) -> tuple[str, ...]:
    """The extras that tasks need to read these pictures. They are large, so nodes get them only then."""
    files = (store.file(row) for column in columns for store, row in column.encoded())
    tables = dict.fromkeys(store for column in columns for store in column.stores if isinstance(store, Cells))
    needs = {
        "pillow_heif": any(map(is_heic, files)) and find_spec("pillow_heif"),
        "pyarrow": any(are_reached(runner, [table.address(0)]) for table in tables),
    }
    return tuple(name for name, is_needed in needs.items() if is_needed)
