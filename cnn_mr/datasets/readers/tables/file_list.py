"""A table with a column of picture files or their ids, and perhaps columns of labels, groups and splits."""

import logging
from collections import Counter
from functools import partial

from cnn_mr.datasets.labels import TAGS
from cnn_mr.datasets.readers.labels import annotations_in
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables.finder import Finder
from cnn_mr.datasets.readers.tables.layout import Layout, name_in
from cnn_mr.datasets.readers.tables.table import Row, Table
from cnn_mr.datasets.source import Source

log = logging.getLogger(__name__)


def read(table: Table, layout: Layout, finder: Finder, reading: Reading) -> Source:
    files, header, start = layout
    body = [row for row in table.rows() if row.line >= start and row.cells != header]
    names, width = [name_in(row, files) for row in body], _width(table, header, body, reading)
    for row, name in zip(body, names, strict=True):
        if len(row.cells) > width:
            raise table.error(row.line, f"there are {len(row.cells)} cells, not {width}. Does one need quotes?")
        if not name:
            raise table.error(row.line, "the file's name is missing.")
    columns = [
        Column((header[number : number + 1] or [""])[0] if header else None, number + 1, partial(_cells, body, number))
        for number in range(width)
    ]
    sheet = Sheet(
        table.path, columns, lambda row, problem: table.error(body[row].line, problem), table.delimiter == ";"
    )
    found = annotations_in(sheet, columns[files], names, reading)
    for row, name, label in zip(body, names, found.labels, strict=True):
        if "\n" in name + label:
            raise table.error(row.line, "a cell runs over several lines. Is a quote left open?")
    if not reading.known and "test" in set(found.split_by_folders(names).splits) - set(found.splits):
        log.warning("%s lists test pictures among the others. To keep them apart, add a column `split`.", table.path)
    return found.source(names, finder.paths(names, found.splits, found.labels, reading.split))


def _cells(body: list[Row], column: int) -> list[str]:
    return [row.at(column) for row in body]


def _width(table: Table, header: list[str], body: list[Row], reading: Reading) -> int:
    """Cells past the header are most often tags or decimals, whose commas should have had quotes."""
    widths = Counter(len(row.cells) for row in body)
    usual = widths.most_common(1)[0][0]
    if header and (reading.task or usual <= len(header)):
        return len(header)
    if header:
        log.warning("%s has more cells in a row than names in its header. The last are not used.", table.path.name)
    return max(widths) if reading.kind == TAGS else usual
