"""Finds a list's column of pictures, its header and its first sample."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.labels.numbers import is_number
from cnn_mr.datasets.readers.labels.sheet import (
    LABEL_NAMES,
    ROW_NUMBER_NAMES,
    TEXT_NAMES,
    columns_named,
    counts_up,
    number_of,
    place_of,
)
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables import mask_columns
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


def layout_of(table: Table, finder: Finder, reading: Reading) -> Layout | None:
    """The pictures are in the one column that names them. None if there is none."""
    if reading.file_column is not None:
        return _as_given(table, finder, reading.file_column)
    if layout := _of_runs(table, finder):
        return layout
    counts = Counter(number for row in table.head for number, cell in enumerate(row.cells) if is_picture(cell))
    columns = sorted(column for column, count in counts.items() if 2 * count > counts.most_common(1)[0][1])
    layouts = [_around(table, column, is_picture) for column in columns]
    if layouts[1:]:
        layouts = [layout for layout in layouts if not _has_masks(table, layout, reading)] or layouts
    elif layouts and "mask" in words(Row(0, layouts[0].header).at(layouts[0].files)):
        layouts = [layout for layout in _of_ids(table, finder, reading) if layout.files not in columns] or layouts
    if len(layouts := layouts or _of_ids(table, finder, reading)) > 1:
        first, second = (layout.files + 1 for layout in layouts[:2])
        advice = "Name the right one with --file-column."
        raise Error(f"{table.path} has picture files in columns {first} and {second}.\n{advice}")
    return layouts[0] if layouts else None


def _has_masks(table: Table, layout: Layout, reading: Reading) -> bool:
    """In the column that it takes for the pictures."""
    files, header, start = layout
    if any(place_of(given, header or table.head[-1].cells) == files for given in reading.label_column):
        return not reading.label_pattern
    return mask_columns.are_masks(Row(0, header).at(files), [row.at(files) for row in table.head if row.line >= start])


def _of_runs(table: Table, finder: Finder) -> Layout | None:
    """A picture may have a row for each of a hundred objects, and its name may end in their class."""
    for number, row in enumerate(table.head[:-1]):
        rows = table.head[number + 1 :]
        titled = columns_named(row.cells, mask_columns.RUN_NAMES) if len(row.cells) <= ID_COLUMNS * 4 else []
        if any(mask_columns.names_runs(row.at(column), [one.at(column) for one in rows]) for column in titled):
            for files in sorted(range(len(row.cells)), key=lambda column: not _is_only_for_files(row.at(column))):
                names = {mask_columns.picture_and_class(one.at(files))[0] for one in rows if files not in titled}
                if 2 * sum(is_picture(name) or finder.knows(name) for name in names) > len(names):
                    return Layout(files, row.cells, rows[0].line)
    return None


def _as_given(table: Table, finder: Finder, given: str) -> Layout | None:
    for number, row in enumerate(table.head[:-1]) if not given.isdecimal() else ():
        if (files := place_of(given, row.cells)) is not None:
            return Layout(files, row.cells, table.head[number + 1].line)
    files = number_of(given, max((row.cells for row in table.head), key=len, default=[]), table.path, "--file-column")
    is_file = cache(lambda name: is_picture(name) or finder.knows(name))
    return _around(table, files, is_file) if any(is_file(row.at(files)) for row in table.head) else None


def _of_ids(table: Table, finder: Finder, reading: Reading) -> list[Layout]:
    """Where pictures are numbered, ages and classes fit them too.

    So the header decides if it can, and otherwise the column must have a different picture for nearly every row.
    """
    titled, complete, possible = [], [], []
    for column in range(ID_COLUMNS):
        ids = {row.at(column) for row in table.head if len(row.cells) > column}
        if 3 * len(ids) <= len(table.head) or 2 * (pictures := sum(map(finder.knows, ids))) < len(ids):
            continue
        layout = _around(table, column, finder.knows)
        header = layout.header or [""] * ID_COLUMNS
        labels = [place_of(given, header) for given in reading.label_column] or columns_named(header, LABEL_NAMES)
        if column in labels and not reading.label_pattern:
            continue
        possible.append(layout)
        title, rows = Row(0, header).at(column), [row for row in table.head if row.line >= layout.start]
        if _is_only_for_files(title) or (len(header) == 2 and title.lower() == "id"):
            titled.append(layout)
        if layout.header:
            numbers_rows = "id" not in words(title) and bool(columns_named([title], ROW_NUMBER_NAMES))
        else:
            numbers_rows = len(rows[0].cells) > 2 and counts_up([row.at(column) for row in rows])
        if pictures > 0.9 * len(rows) and not numbers_rows:
            complete.append(layout)
    return titled or complete or possible


def _is_only_for_files(title: str) -> bool:
    """As `image_id` is, and `image_width` is not."""
    said = set(words(title))
    return bool(said & _FILE_WORDS) and said <= {*_FILE_WORDS, "id", "name", "index", "number", "num", "no", "nr"}


def _around(table: Table, files: int, is_file: Callable[[str], bool]) -> Layout:
    if table.header:
        return Layout(files, list(table.header), 1)
    first = next(number for number, row in enumerate(table.head) if is_file(row.at(files)))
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
    elif (
        files
        and len(above) == width - 1
        and _names_files(above[files - 1])
        and not _names_files(Row(0, above).at(files))
    ):
        above = ["", *above]  # So does R with other separators.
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
    if row.cells == list(map(str, range(max(2, len(row.cells))))) or columns_named(
        row.cells, (*LABEL_NAMES, *TEXT_NAMES)
    ):
        return False
    if len(row.cells) > 1 and re.search(r"\w\.[a-zA-Z]{3,4}$", row.at(files)):
        return True
    if _names_files(row.at(files)):
        return False
    others = [(number, cell) for number, cell in enumerate(row.cells) if cell and number != files]
    are_numbers = others and all(is_number(cell) for _, cell in others) and re.search("[0-9]", row.at(files))
    return bool(are_numbers) or not values.isdisjoint(others)
