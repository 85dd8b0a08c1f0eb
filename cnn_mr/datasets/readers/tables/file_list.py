"""A table with a column of picture files or their ids, and perhaps columns of labels, groups and splits."""

import logging
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.labels import TAGS, Tags, Targets
from cnn_mr.datasets.manifest import SPLITS
from cnn_mr.datasets.readers.labels import split_by_folders, table_of
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables.finder import Finder
from cnn_mr.datasets.readers.tables.layout import Layout
from cnn_mr.datasets.readers.tables.table import Row, Table
from cnn_mr.datasets.samples import Files, Pictures, Samples

log = logging.getLogger(__name__)


class Found(NamedTuple):
    """`path` is within the source. A table with no `layout` holds pixels."""

    path: str
    table: Table
    finder: Finder
    layout: Layout | None

    def __str__(self) -> str:
        return self.path


def read(table: Table, layout: Layout, finder: Finder, reading: Reading) -> Samples:
    files, header, start = layout
    body = list(table.body(header, start))
    names, width = [row.at(files).replace("\\", "/") for row in body], _width(table, header, body, reading)
    for row, name in zip(body, names, strict=True):
        if len(row.cells) > width:
            raise table.error(row.line, f"there are {len(row.cells)} cells, not {width}. Does one need quotes?")
        if not name:
            raise table.error(row.line, "the file's name is missing.")
    columns = [
        Column(Row(0, header).at(number) if header else None, number + 1, partial(_cells, body, number))
        for number in range(width)
    ]
    sheet = Sheet(table.path, columns, lambda row: table.place(body[row].line), columns[files], table.delimiter == ";")
    samples = table_of(sheet, Files(finder.root, names), names, reading)
    for row, name, label in zip(body, names, samples.targets, strict=True):
        if "\n" in f"{name}{label}":
            raise table.error(row.line, "a cell runs over several lines. Is a quote left open?")
    if sheet.split_column(reading):
        splits = [SPLITS[split] for split in samples.splits.tolist()]
    else:
        splits = [finder.split or reading.split] * len(names)
        if not reading.known and "test" in split_by_folders(samples).split_names:
            log.warning(
                "%s lists test pictures among the others. To keep them apart, add a column `split`.", table.path
            )
    paths = finder.paths(names, splits, list(samples.targets))
    samples = replace(samples, pictures=Pictures.of(Files(finder.root, paths), len(paths)))
    return _merged(samples, paths) if samples.targets.kind == TAGS else samples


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


def _merged(samples: Samples, paths: list[str]) -> Samples:
    """A table may have a row for each of a picture's tags."""
    firsts, tags = dict[tuple[int, str], int](), dict[int, Tags]()
    for row, (split, path, given) in enumerate(zip(samples.splits.tolist(), paths, samples.targets, strict=True)):
        first = firsts.setdefault((split, path), row)
        tags[first] = Tags((*tags[first], *given)) if first in tags else given
    return replace(samples[np.array(list(tags))], targets=Targets.of(TAGS, tags.values()))
