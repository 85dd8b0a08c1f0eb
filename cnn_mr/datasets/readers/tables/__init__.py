"""Reads a table of text, which either lists pictures or holds pixels."""

import re
from pathlib import Path

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.encodings import note_if_guessed
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables import file_list, pixel_rows
from cnn_mr.datasets.readers.tables.finder import Finder
from cnn_mr.datasets.readers.tables.layout import Layout, layout_of, name_in
from cnn_mr.datasets.readers.tables.table import Table
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import Source
from cnn_mr.errors import Error

SUFFIXES = (".csv", ".tsv", ".tab", ".lst")


def is_prose(path: Path, workspace: Workspace, reading: Reading) -> bool:
    """A .txt file may hold a table, or a text to learn the language of."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    workspace.fill([path])
    try:
        table = Table(path, reading.encoding)
    except Error:
        return True
    lines = [" ".join(row.cells).split() for row in table.head]
    if pixel_rows.applies(table) or 4 * sum(any(map(is_picture, line)) for line in lines) > len(lines):
        return False
    # Only where lines begin as ids do is it worth a search for their pictures.
    has_ids = 2 * len({line[0] for line in lines if line and re.search("[0-9]", line[0])}) > len(lines)
    return not (has_ids and layout_of(table, Finder(path, workspace), reading))


def read_table(path: Path, workspace: Workspace, reading: Reading) -> Source:
    table, finder = Table(path, reading.encoding), Finder(path, workspace)
    if not table.head:
        raise Error(f"{path} is empty.")
    note_if_guessed(path, table.encoding, reading.encoding)
    if not pixel_rows.applies(table):
        if layout := layout_of(table, finder, reading):
            return file_list.read(table, layout, finder, reading)
        raise Error(
            f"{path} has neither rows of pixels nor a column of picture files, such as cats/1.jpg.\n"
            "Ids without an extension will do, if their pictures lie in the same folder or below it."
        )
    if layout := _beside_many_numbers(table, finder, reading):
        return file_list.read(table, layout, finder, reading)
    return {"train": pixel_rows.read(table, workspace, reading)}


def _beside_many_numbers(table: Table, finder: Finder, reading: Reading) -> Layout | None:
    """They are labels, and not pixels, if the pictures that the table names are there."""
    names = {name_in(row, 0) for row in table.head}
    has_names = any(is_picture(cell) for row in table.head for cell in row.cells)
    if not (reading.file_column or has_names or len(names) == len(table.head)):
        return None
    if not reading.file_column and any("pixel" in cell.lower() for row in table.head[:5] for cell in row.cells):
        return None
    layout = layout_of(table, finder, reading)
    is_found = layout and any(finder.knows(name_in(row, layout.files)) for row in table.head)
    return layout if is_found or reading.file_column else None
