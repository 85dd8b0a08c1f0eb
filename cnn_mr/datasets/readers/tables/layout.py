"""Finds a list's column of pictures, its header and its first sample."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.labels.numbers import is_number
from cnn_mr.datasets.readers.labels.sheet import (
    LABEL_NAMES,
    ROW_NUMBER_NAMES,
    TEXT_NAMES,
    columns_named,
    counts_up,
    no_such_column,
    number_of,
)
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables.finder import Finder
from cnn_mr.datasets.readers.tables.table import Row, Table
from cnn_mr.datasets.source import words
from cnn_mr.errors import Error

_FILE_WORDS = {"file", "filename", "fname", "path", "filepath", "image", "img", "imageid", "picture", "photo"}
# Ids are looked for in this many columns.
ID_COLUMNS = 12


class Layout(NamedTuple):
    """`header` is empty if there is none. `start` is the line of the first sample. Above those is a title."""

    files: int
    header: list[str]
    start: int


def name_in(row: Row, column: int) -> str:
    return row.at(column).replace("\\", "/")


def layout_of(table: Table, finder: Finder, reading: Reading) -> Layout | None:
    """None if no column names pictures."""
    if reading.file_column is not None:
        return _as_given(table, finder, reading.file_column)
    votes = Counter(number for row in table.head for number, cell in enumerate(row.cells) if is_picture(cell))
    if not votes:
        return _of_ids(table, finder, reading)
    (files, most), *others = votes.most_common()
    if others and 2 * others[0][1] > most:
        raise _in_two_columns(table, files, others[0][0])
    return _around(table, files, is_picture)


def _as_given(table: Table, finder: Finder, given: str) -> Layout | None:
    for number, row in enumerate(table.head[:-1]) if not given.isdecimal() else ():
        if (files := number_of(given, row.cells)) is not None:
            return Layout(files, row.cells, table.head[number + 1].line)
    widest = max((row.cells for row in table.head), key=len, default=[])
    if (files := number_of(given, [""] * len(widest))) is None:
        raise no_such_column(table.path, given, "--file-column", widest)
    return _around(table, files, lambda name: is_picture(name) or finder.knows(name))


def _of_ids(table: Table, finder: Finder, reading: Reading) -> Layout | None:
    """A column of ids has many different values, most of which are the names of pictures."""
    found = []
    for column in range(ID_COLUMNS):
        ids = {name_in(row, column) for row in table.head if len(row.cells) > column}
        if 3 * len(ids) > len(table.head) and 2 * sum(map(finder.knows, ids)) >= len(ids):
            layout = _around(table, column, finder.knows)
            assert layout
            labels = [number_of(given, layout.header or [""] * ID_COLUMNS) for given in reading.label_column]
            if column not in labels or reading.label_pattern:
                found.append((_as_ids(table, layout, finder), layout))
    best = [layout for rank, layout in found if rank == max(rank for rank, _ in found)]
    if len(best) > 1:
        raise _in_two_columns(table, best[0].files, best[1].files)
    return best[0] if best else None


def _as_ids(table: Table, layout: Layout, finder: Finder) -> tuple[bool, ...]:
    """What speaks for this column, the strongest first. Where pictures are numbered, ages and classes fit them too."""
    rows = [row for row in table.head if row.line >= layout.start]
    ids, width = [name_in(row, layout.files) for row in rows], len(rows[0].cells)
    title = "".join(layout.header[layout.files : layout.files + 1])
    may_number_rows = bool(columns_named([title], ROW_NUMBER_NAMES)) and "id" not in words(title)
    return (
        _is_only_for_files(title),
        not columns_named([title], LABEL_NAMES),
        len(set(ids)) > 0.95 * len(ids),
        not (may_number_rows and (layout.header or width > 2) and counts_up(ids)),
        sum(map(finder.knows, ids)) > 0.9 * len(ids),
        width == 2 and "id" in words(title),  # The other must be the label.
    )


def _is_only_for_files(title: str) -> bool:
    """As `image_id` is, and `image_width` is not."""
    own = set(words(title))
    return bool(own & _FILE_WORDS) and own <= {*_FILE_WORDS, "id", "name", "index", "number", "num", "no", "nr"}


def _in_two_columns(table: Table, first: int, second: int) -> Error:
    return Error(
        f"{table.path} has picture files in columns {first + 1} and {second + 1}.\n"
        "Name the right one with --file-column."
    )


def _around(table: Table, files: int, is_file: Callable[[str], bool]) -> Layout | None:
    first = next((number for number, row in enumerate(table.head) if is_file(name_in(row, files))), None)
    if first is None:
        return None
    # A row that has a sample's label, or a file's ending, is a sample, even if its file is misspelt.
    values = {(number, cell) for row in table.head[first:] for number, cell in enumerate(row.cells)}
    while first and (_is_sample(table.head[first - 1], files, values) or _follows_a_header(table, first - 1, files)):
        first -= 1
    above, width = table.head[first - 1].cells if first else [], len(table.head[first].cells)
    if first > 1 and not table.head[first - 1].at(files) and _names_files(table.head[first - 2].at(files)):
        above = table.head[first - 2].cells  # A row of units lies between.
    if table.delimiter == " " and above:
        # R and CelebA leave the first column unnamed. Other lines above a list are comments.
        above = ["", *above] if len(above) == width - 1 > 1 else above
        above = above if len(above) == width and not above[0].startswith("#") else []
    return Layout(files, above if len(above) > 1 or width == 1 else [], table.head[first].line)


def _follows_a_header(table: Table, number: int, files: int) -> bool:
    if not number or not (name := table.head[number].at(files)) or _names_files(name):
        return False
    above = table.head[number - 1]
    is_title = above.at(files).lower() == "id" or _is_only_for_files(above.at(files))
    return is_title and len(above.cells) == len(table.head[number].cells) > 1 and table.delimiter != " "


def _names_files(title: str) -> bool:
    return not re.search("[0-9]", title) and not {*_FILE_WORDS, "id", "name"}.isdisjoint(words(title))


def _is_sample(row: Row, files: int, values: set[tuple[int, str]]) -> bool:
    # The first is pandas' default header.
    if row.cells[:2] == ["0", "1"] or columns_named(row.cells, (*LABEL_NAMES, *TEXT_NAMES)):
        return False
    if len(row.cells) > 1 and re.search(r"\w\.[a-zA-Z]{3,4}$", row.at(files)):
        return True
    if _names_files(row.at(files)):
        return False
    others = [(number, cell) for number, cell in enumerate(row.cells) if cell and number != files]
    are_numbers = (
        bool(others) and all(is_number(cell) for _, cell in others) and bool(re.search("[0-9]", row.at(files)))
    )
    return are_numbers or not values.isdisjoint(others)
