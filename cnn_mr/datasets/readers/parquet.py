"""Reads Parquet files with a column of image bytes, as Hugging Face and Spark write them. The bytes stay in place."""

import json
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from cnn_mr.datasets.cells import USUAL_CELL, opened_parquet, pyarrow_for
from cnn_mr.datasets.labels import BETWEEN, VALUES, as_tags, tags_in
from cnn_mr.datasets.pages import FREE_BYTES
from cnn_mr.datasets.readers.archives import MAX_RATIO
from cnn_mr.datasets.readers.labels import annotations_in
from cnn_mr.datasets.readers.labels.limits import MAX_LABEL
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet, listed, no_such_column, number_of
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.parquet_text import read_column
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import Source, split_named
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

# A dictionary stores any number of copies in no room at all. No picture of its own is as small as this.
FREE_ROWS, LEAST_ROW_BYTES = 500_000, 16

_NAME_COLUMNS = ("path", "file", "filename", "file_name", "image_path", "image_file_path")
# What Spark's `binaryFile` source adds.
_OF_FILES = ("modificationTime", "length")
# Spark puts a new one into the names of all the files that it writes.
_JOB_ID = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _File(NamedTuple):
    """`unpacked_sizes` are its fields'. `partition` has the columns that its folders' names give, as in `label=cat`."""

    path: Path
    schema: Any
    size: int
    unpacked_sizes: Mapping[str, int]
    row_groups: list[int]
    split: str
    partition: Mapping[str, str]

    @property
    def rows(self) -> int:
        return sum(self.row_groups)


def read_parquet(root: Path, paths: Sequence[Path], workspace: Workspace, reading: Reading) -> Source:
    """`paths` are the files in the folder `root`, or that one file. Their names and folders give their splits."""
    files = [file for path in paths if (file := _described(path, root, workspace)).rows]
    if not files:
        raise Error(f"{root} has no rows.")
    for file in files:
        if file.schema.names != files[0].schema.names:
            raise Error(f"{file.path} has other columns than {files[0].path}.\nGive files of one table.")
    for file in (file for file in files if not file.split):
        for named in (named for named in files if named.split):
            raise Error(f"{file.path} is not named as a split, but {named.path.name} is.\nRename it, or move it away.")
    images, name_column = _image_column(files[0], reading.file_column)
    _check_size(root, files, images)
    read = cache(lambda number, column: _cells(files[number], column, workspace))
    kept = _with_labels(files, read) if reading.needs_labels else range(len(files))

    def cells(column: str) -> list[str]:
        return [cell for number in kept for cell in read(number, column)]

    places = [
        place for number in kept for place in workspace.cells_in(files[number].path, images, files[number].row_groups)
    ]
    names = [
        name or _JOB_ID.sub("", place.rpartition("/")[2])
        for name, place in zip(cells(name_column) if name_column else [""] * len(places), places, strict=True)
    ]
    names = list(map(unquote, names)) if name_column == f"{images}.origin" else names  # Spark's are URLs.
    columns, reading = _columns(files[0], cells, {images, name_column, *_OF_FILES * (images == "content")}, reading)
    sheet = Sheet(root, columns, lambda row, problem: Error(f"{places[row]}: {problem}"))
    found = annotations_in(sheet, None, names, reading)
    by_name = (files[number].split for number in kept for _ in range(files[number].rows))
    found = found._replace(splits=[own or other for own, other in zip(found.splits, by_name, strict=True)])
    return found.split_by_folders(names).source(names, places)


def _described(path: Path, root: Path, workspace: Workspace) -> _File:
    parts = path.relative_to(root).parts
    partition = {key: unquote(value) for key, equals, value in (part.partition("=") for part in parts[:-1]) if equals}
    partition = {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in partition.items()}
    split = split_named("/".join(part for part in parts if "=" not in part)) or ""
    with opened_parquet(extent := workspace.extent_of(path), path) as file:
        groups, unpacked = list(map(file.metadata.row_group, range(file.num_row_groups))), Counter[str]()
        for chunk in (group.column(number) for group in groups for number in range(group.num_columns)):
            unpacked[chunk.path_in_schema] += chunk.total_uncompressed_size
        return _File(
            path, file.schema_arrow, extent.size, unpacked, [group.num_rows for group in groups], split, partition
        )


def _check_size(root: Path, files: Sequence[_File], images: str) -> None:
    """By what their footers say, before a row is listed."""
    rows, size = sum(file.rows for file in files), sum(file.size for file in files)
    if rows > (limit := FREE_ROWS + size // LEAST_ROW_BYTES):
        raise Error(f"{root} has {rows:,} rows in {size:,} bytes, past the limit of {limit:,}.\nRemove the copies.")
    fields = (item for file in files for item in file.unpacked_sizes.items())
    unpacked = sum(size for field, size in fields if f"{field}.".startswith(f"{images}."))
    if unpacked > (limit := FREE_BYTES + MAX_RATIO * size + USUAL_CELL * rows):
        raise Error(f"{root} has cells in `{images}` that unpack to {unpacked:,} bytes, past the limit of {limit:,}.")


def _image_column(file: _File, given: str | None) -> tuple[str, str | None]:
    """And the column, or the field within it, that has the pictures' names."""
    types, names = pyarrow_for(file.path).types, file.schema.names

    def fields(name: str) -> set[str]:
        kind = file.schema.field(name).type
        return {field.name for field in kind} if types.is_struct(kind) else set()

    found = [name for name in names if "binary" in str(file.schema.field(name).type).partition("<")[0]]
    found += [name for name in names if "bytes" in fields(name) or {"data", "nChannels"} <= fields(name)]
    if given is not None:
        if (number := number_of(given, names)) is None:
            raise no_such_column(file.path, given, "--file-column", names)
        found = [name for name in found if name == names[number]]
    if not found:
        raise Error(f"{file.path} has no column of image bytes{f' called `{given}`' * bool(given)}.")
    if len(found) > 1:
        raise Error(f"{file.path} has pictures in several columns: {listed(found)}.\nName one with --file-column.")
    inner = [f"{found[0]}.{field}" for field in ("path", "origin") if field in fields(found[0])]
    return found[0], next(iter(inner + [name for name in _NAME_COLUMNS if name in names]), None)


def _columns(file: _File, cells: Any, taken: set[str | None], reading: Reading) -> tuple[list[Column], Reading]:
    """For regression, a list of numbers is a column for each, and to name the list is to name them all."""
    columns, parts, names = list[Column](), dict[str, list[str]](), [*file.schema.names, *file.partition]
    beyond = count(len(names) + 1)
    for number, name in enumerate(names, 1):
        kind = "" if name in file.partition else str(file.schema.field(name).type)
        is_named = name in (*reading.label_column, reading.group_column)
        is_nested = "struct" in kind or "binary" in kind or kind.count("<") > 1
        if is_nested or (not is_named and name in (*taken, *_NAME_COLUMNS)):
            continue
        if "list<" in kind and reading.kind == VALUES:
            rows = list(map(tags_in, cells(name)))
            parts[name] = parts[str(number)] = [f"{name}_{place + 1}" for place in range(max(map(len, rows)))]
            for place, title in enumerate(parts[name]):
                own = [row[place] if place < len(row) else "" for row in rows]
                columns.append(Column(title, next(beyond), own.copy))
        else:
            columns.append(Column(name, number, partial(cells, name)))
    named = reading.label_column or (["target"] if "target" in parts else [])
    return columns, reading.changed(label_column=[title for own in named for title in parts.get(own, [own])])


def _cells(file: _File, column: str, workspace: Workspace) -> list[str]:
    if column in file.partition:
        return [file.partition[column]] * file.rows
    values, names = read_column(workspace.extent_of(file.path), column, file.path), _class_names(file).get(column)
    if max(map(len, names or [""])) > MAX_LABEL:
        raise Error(f"{file.path} has a class name past the limit of {MAX_LABEL:,} characters.")

    def spelt(value: Any) -> str:
        if isinstance(value, list):
            return BETWEEN + BETWEEN.join(map(spelt, value)) if value else as_tags(())
        if names and isinstance(value, int):
            return names[value] if 0 <= value < len(names) else ""
        return "" if value is None or value != value else str(value).strip()

    return list(map(spelt, values))


def _class_names(file: _File) -> dict[str, list[str]]:
    """By column. Hugging Face stores classes as numbers, and their names in the metadata."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(file.schema.metadata[b"huggingface"])["info"]["features"]
        features = {
            name: own[0] if isinstance(own, list) else own.get("feature", own) for name, own in features.items()
        }
        return {name: list(map(str, own["names"])) for name, own in features.items() if "names" in own}
    return {}


def _with_labels(files: Sequence[_File], read: Any) -> list[int]:
    """The numbers of the files, without a test split whose classes are all withheld, as −1."""
    tests = [number for number, file in enumerate(files) if file.split == "test"]
    columns = [name for name in _class_names(files[0]) if name in files[0].schema.names]
    if columns and 0 < len(tests) < len(files) and not any(any(read(n, name)) for n in tests for name in columns):
        log.warning("Leaving out the test split, which has no labels.")
        return [number for number in range(len(files)) if number not in tests]
    return list(range(len(files)))
