"""Reads Parquet files with a column of image bytes, as Hugging Face and Spark write them. The bytes stay in place."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import numpy as np

from cnn_mr.datasets.cells import USUAL_CELL, opened_parquet, pyarrow_for
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.pages import FREE_BYTES
from cnn_mr.datasets.readers.archives import MAX_RATIO
from cnn_mr.datasets.readers.labels import split_by_folders, table_of
from cnn_mr.datasets.readers.labels.limits import MAX_LABEL
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet, listed, number_of
from cnn_mr.datasets.readers.parquet_text import read_column
from cnn_mr.datasets.readers.workspace import Source, extent_of
from cnn_mr.datasets.samples import Cells, Pictures, Samples, split_numbers
from cnn_mr.datasets.source import split_named
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

SUFFIXES = (".parquet", ".pq")
# A dictionary stores any number of copies in no room at all. No picture of its own is as small as this.
FREE_ROWS, LEAST_ROW_BYTES = 500_000, 16

_NAME_COLUMNS = ("path", "file", "filename", "file_name", "image_path", "image_file_path")
# What Spark's `binaryFile` source adds.
_OF_FILES = ("modificationTime", "length")
# Spark puts a new one into the names of all the files that it writes.
_JOB_ID = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _File:
    """What its footer and its path say. `partition` has the columns that its folders give, as in `label=cat`."""

    def __init__(self, listing: Listing, path: str) -> None:
        self.path, self.shown, self.extent = path, listing.shown(path), extent_of(listing, path)
        parts = [] if listing.is_one_file else path.split("/")
        pairs = (part.split("=", 1) for part in parts[:-1] if "=" in part)
        self.partition = {key: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
        self.split = split_named("/".join(part for part in parts if "=" not in part))
        self.unpacked_sizes = Counter[str]()
        with opened_parquet(self.extent, self.shown) as file:
            self.schema, groups = file.schema_arrow, list(map(file.metadata.row_group, range(file.num_row_groups)))
            for chunk in (group.column(number) for group in groups for number in range(group.num_columns)):
                self.unpacked_sizes[chunk.path_in_schema] += chunk.total_uncompressed_size
            *self.starts, self.rows = accumulate((group.num_rows for group in groups), initial=0)
        self.class_names = _class_names(self.schema)

    def cells(self, column: str) -> list[Any]:
        if column in self.partition:
            return [self.partition[column]] * self.rows
        values, names = read_column(self.extent, column, self.shown), self.class_names.get(column)
        if max(map(len, names or [""])) > MAX_LABEL:
            raise Error(f"{self.shown} has a class name past the limit of {MAX_LABEL:,} characters.")

        def spelt(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(spelt, value))
            if names and isinstance(value, int):
                return names[value] if 0 <= value < len(names) else ""
            return "" if value is None or value != value else str(value).strip()

        return list(map(spelt, values))


def find(source: Source) -> list[str]:
    """Beside folders of pictures, a Parquet file holds something else, such as their predictions."""
    paths = () if source.listing.picture_folders else source.listing.walk()
    return [path for path in paths if path.lower().endswith(SUFFIXES)]


def read(source: Source, paths: Sequence[str]) -> Samples:
    """The files' names and folders give their splits."""
    listing, reading = source.listing, source.reading
    files = [file for path in paths if (file := _File(listing, path)).rows]
    _check_alike(listing, files)
    images, name_column = _image_column(files[0], reading.file_column)
    _check_size(listing, files, images)
    cells_of = cache(_File.cells)
    files = _with_labels(files, cells_of) if reading.needs_labels else files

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
        kind = "" if name in files[0].partition else str(files[0].schema.field(name).type)
        is_nested = "struct" in kind or "binary" in kind or kind.count("<") > 1
        if not is_nested and (name not in unwanted or name in (*reading.label_column, reading.group_column)):
            columns.append(Column(name, number, partial(cells, name), has_lists="list<" in kind))
    samples = table_of(sheet := Sheet(listing, columns, pictures.shown), pictures, names, reading)
    if sheet.split_column(reading):
        return samples
    if files[0].split:
        splits = split_numbers(file.split for file in files)
        return replace(samples, splits=np.repeat(splits, [file.rows for file in files]))
    return split_by_folders(samples)


def _check_alike(root: Listing, files: Sequence[_File]) -> None:
    if not files:
        raise Error(f"{root} has no rows.")
    named = next((file for file in files if file.split), None)
    for file in files:
        if file.schema.names != files[0].schema.names:
            raise Error(f"{file.shown} has other columns than {files[0].shown}.\nGive files of one table.")
        if named and not file.split:
            raise Error(f"{file.shown} is not named as a split, but {named.path} is.\nRename it, or move it away.")


def _check_size(root: Listing, files: Sequence[_File], images: str) -> None:
    """By what their footers say, before a row is listed."""
    rows, size = sum(file.rows for file in files), sum(file.extent.size for file in files)
    if rows > (limit := FREE_ROWS + size // LEAST_ROW_BYTES):
        raise Error(f"{root} has {rows:,} rows in {size:,} bytes, past the limit of {limit:,}.\nRemove the copies.")
    fields = (item for file in files for item in file.unpacked_sizes.items())
    unpacked = sum(size for field, size in fields if f"{field}.".startswith(f"{images}."))
    if unpacked > (limit := FREE_BYTES + MAX_RATIO * size + USUAL_CELL * rows):
        raise Error(f"{root} has cells in `{images}` that unpack to {unpacked:,} bytes, past the limit of {limit:,}.")


def _image_column(file: _File, given: str | None) -> tuple[str, str | None]:
    """And the column, or the field within it, that has the pictures' names."""
    types, names = pyarrow_for(file.shown).types, file.schema.names

    def fields(name: str) -> set[str]:
        kind = file.schema.field(name).type
        return {field.name for field in kind} if types.is_struct(kind) else set()

    found = [name for name in names if "binary" in str(file.schema.field(name).type).partition("<")[0]]
    found += [name for name in names if "bytes" in fields(name) or {"data", "nChannels"} <= fields(name)]
    if given is not None:
        wanted = names[number_of(given, names, file.shown, "--file-column")]
        found = [name for name in found if name == wanted]
    if not found:
        raise Error(f"{file.shown} has no column of image bytes{f' called `{given}`' if given else ''}.")
    if len(found) > 1:
        raise Error(f"{file.shown} has pictures in several columns: {listed(found)}.\nName one with --file-column.")
    inner = [f"{found[0]}.{field}" for field in ("path", "origin") if field in fields(found[0])]
    return found[0], next(iter(inner + [name for name in _NAME_COLUMNS if name in names]), None)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """By column. Hugging Face stores classes as numbers, and their names in the metadata."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
        items = {name: kind[0] if isinstance(kind, list) else kind.get("feature", kind) for name, kind in features}
        return {name: list(map(str, kind["names"])) for name, kind in items.items() if "names" in kind}
    return {}


def _with_labels(files: list[_File], cells_of: Callable[[_File, str], list[Any]]) -> list[_File]:
    """Without a test split whose classes are all withheld, as −1."""
    tests = [file for file in files if file.split == "test"]
    columns = [name for name in files[0].class_names if name in files[0].schema.names]
    cells = (cell for file in tests for name in columns for cell in cells_of(file, name))
    if columns and 0 < len(tests) < len(files) and all(cell == "" for cell in cells):
        log.warning("Leaving out the test split, which has no labels.")
        return [file for file in files if file not in tests]
    return files
