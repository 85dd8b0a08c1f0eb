"""Reads Parquet files with a column of image bytes, as Hugging Face and Spark write them. The bytes stay in place."""

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

import numpy as np

from cnn_mr.datasets.cells import USUAL_CELL
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.pages import FREE_BYTES
from cnn_mr.datasets.readers.archive_checks import MAX_RATIO
from cnn_mr.datasets.readers.labels import table_of
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet, listed, number_of
from cnn_mr.datasets.readers.parquet_file import FREE_ROWS, SUFFIXES, ParquetFile
from cnn_mr.datasets.readers.tables import several
from cnn_mr.datasets.readers.tables.found import tables_in
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Cells, Pictures, Samples, split_numbers
from cnn_mr.errors import Error

# No picture of its own is as small as this.
LEAST_ROW_BYTES = 16

_NAME_COLUMNS = ("path", "file", "filename", "file_name", "image_path", "image_file_path")
# What Spark's `binaryFile` source adds.
_OF_FILES = ("modificationTime", "length")
# Spark puts a new one into the names of all the files that it writes.
_JOB_ID = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def find(source: Source) -> list[str]:
    """Beside pictures, a Parquet file is a table like any other."""
    paths = () if source.listing.picture_folders or source.listing.has_loose_pictures else source.listing.walk()
    return [path for path in paths if path.lower().endswith(SUFFIXES)]


def read(source: Source, paths: Sequence[str]) -> Samples:
    """The files' names and folders give their splits."""
    listing, reading = source.listing, source.reading
    files = [file for path in paths if (file := ParquetFile(listing, path)).rows]
    _check_alike(listing, files)
    if not files[0].picture_columns:
        lists = [found for file in files for found in tables_in(source, file.path)]
        if len(lists) < len(files):
            raise Error(f"{files[0].shown} has no column of image bytes, or of picture files.")
        return several.joined(source, lists)
    images, name_column = _image_column(files[0], reading.file_column)
    _check_size(listing, files, images)
    cells_of = cache(ParquetFile.cells)

    def cells(column: str) -> list[Any]:
        return [cell for file in files for cell in cells_of(file, column)]

    pictures = Pictures.joined(
        [Pictures.of(Cells(listing, file.path, file.extent, images, file.starts), file.rows) for file in files]
    )
    given = cells(name_column) if name_column else [""] * len(pictures)
    names = [name or _JOB_ID.sub("", pictures.shown(row).rpartition("/")[2]) for row, name in enumerate(given)]
    if name_column == f"{images}.origin":  # Spark's are URLs.
        names = list(map(unquote, names))
    columns, unwanted = [], {*_NAME_COLUMNS, *(_OF_FILES if images == "content" else ())}
    for number, name in enumerate([*files[0].schema.names, *files[0].partition], 1):
        if files[0].is_plain(name) and (name not in unwanted or name in (*reading.label_column, reading.group_column)):
            columns.append(Column(name, number, partial(cells, name), files[0].has_lists(name)))
    splits = np.repeat(split_numbers(file.split for file in files), [file.rows for file in files])
    return table_of(
        Sheet(listing, columns, pictures.shown), pictures, names, reading, splits if files[0].split else None
    )


def _check_alike(root: Listing, files: Sequence[ParquetFile]) -> None:
    if not files:
        raise Error(f"{root} has no rows.")
    named = next((file for file in files if file.split), None)
    for file in files:
        if file.schema.names != files[0].schema.names:
            raise Error(f"{file.shown} has other columns than {files[0].shown}.\nGive files of one table.")
        if named and not file.split:
            raise Error(f"{file.shown} is not named as a split, but {named.path} is.\nRename it, or move it away.")


def _check_size(root: Listing, files: Sequence[ParquetFile], images: str) -> None:
    """By what their footers say, before a row is listed."""
    rows, size = sum(file.rows for file in files), sum(file.extent.size for file in files)
    if rows > (limit := FREE_ROWS + size // LEAST_ROW_BYTES):
        raise Error(f"{root} has {rows:,} rows in {size:,} bytes, past the limit of {limit:,}.\nRemove the copies.")
    fields = (item for file in files for item in file.unpacked_sizes.items())
    unpacked = sum(size for field, size in fields if f"{field}.".startswith(f"{images}."))
    if unpacked > (limit := FREE_BYTES + MAX_RATIO * size + USUAL_CELL * rows):
        raise Error(f"{root} has cells in `{images}` that unpack to {unpacked:,} bytes, past the limit of {limit:,}.")


def _image_column(file: ParquetFile, given: str | None) -> tuple[str, str | None]:
    """And the column, or the field within it, that has the pictures' names."""
    found, names = file.picture_columns, file.schema.names
    if given is not None:
        wanted = names[number_of(given, names, file.shown, "--file-column")]
        found = [name for name in found if name == wanted]
    if not found:
        raise Error(f"{file.shown} has no column of image bytes{f' called `{given}`' if given else ''}.")
    if len(found) > 1:
        raise Error(f"{file.shown} has pictures in several columns: {listed(found)}.\nName one with --file-column.")
    inner = [f"{found[0]}.{field}" for field in ("path", "origin") if field in file.fields(found[0])]
    return found[0], next(iter(inner + [name for name in _NAME_COLUMNS if name in names]), None)
