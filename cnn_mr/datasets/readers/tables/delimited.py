"""Loads the rows of a table of text, whatever separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.encodings import encoding_of_file, not_text
from cnn_mr.datasets.readers.labels.limits import MAX_CELL
from cnn_mr.datasets.readers.tables import spaced
from cnn_mr.datasets.readers.tables.mask_columns import MAX_RUN_CHARACTERS, cell_limit
from cnn_mr.datasets.readers.tables.table import HEAD_ROWS, Row, Table, trimmed
from cnn_mr.errors import Error, os_errors
from cnn_mr.process_wide import WhileNeeded

# Its characters, and its cells, which may be the pixels of an image of 1024×1024.
MAX_LINE, MAX_CELLS = 2**24, 1_100_000
# Decimal commas can make a comma look as good as the real separator, so it comes late.
_DELIMITERS = "\t;|, "
_HEADER_CHARACTERS = 1000


class DelimitedText(Table):
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.encoding = path, encoding_of_file(path, encoding)
        self._cell_limit = cell_limit(re.split("[\t;|,]", next(self._lines(), "")[:_HEADER_CHARACTERS]))
        self.delimiter = max(_DELIMITERS, key=self._fitness)

    def rows(self) -> Iterator[Row]:
        rows = self._rows(self.delimiter)
        if self.delimiter != " ":
            return rows
        return (Row(line, spaced.cells_of(tokens, self._spaced_width)) for line, tokens in rows)

    def _rows(self, delimiter: str) -> Iterator[Row]:
        reader = csv.reader(self._lines(), delimiter=delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in self._within_the_limit(reader):
                if cells := trimmed(cells):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            too_long = f"a cell is past the limit of {self._cell_limit:,} characters"
            problem = too_long if "field limit" in str(error) else f"this is not valid CSV ({error})"
            raise self.error(line, f"{problem}. Is a quote left open?") from error

    def _within_the_limit(self, reader: Iterator[list[str]]) -> Iterator[list[str]]:
        if self._cell_limit == MAX_CELL:
            return reader
        return iter(partial(_next_long_row, reader), None)

    @cached_property
    def _spaced_width(self) -> int:
        return spaced.width_of([row.cells for row in islice(self._rows(" "), HEAD_ROWS)])

    def _fitness(self, delimiter: str) -> tuple[bool, bool, int]:
        """Whether it frees files' names and is no mere space, and how many rows it cuts into one number of cells."""
        lines = islice(filter(str.strip, self._lines()), HEAD_ROWS)
        try:
            rows = list(self._within_the_limit(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
        except csv.Error:
            return False, False, 0
        if delimiter == " " and 2 * sum(map(spaced.is_one_name, rows)) >= len(rows):
            return False, False, -1
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        freed = sum(len(cells) > 1 and any(_is_a_name(cell.strip()) for cell in cells) for cells in rows)
        evenness = max(widths.values(), default=0)
        return 2 * freed > len(rows), delimiter != " " and 2 * evenness > len(rows), evenness

    def _lines(self) -> Iterator[str]:
        with os_errors(f"read {self.path}"), self.path.open(encoding=self.encoding, newline="") as file:
            try:
                while line := file.readline(MAX_LINE):
                    if len(line) == MAX_LINE:
                        raise Error(f"{self.path} has a line past the limit of {MAX_LINE:,} characters.")
                    if len(line) > MAX_CELLS and max(map(line.count, _DELIMITERS)) > MAX_CELLS:
                        raise Error(f"{self.path} has a line past the limit of {MAX_CELLS:,} cells.")
                    if "\0" in line:
                        raise UnicodeError
                    yield line.removeprefix("\ufeff")
            except UnicodeError as error:
                raise not_text(self.path, self.encoding) from error


@contextmanager
def _raised_limit() -> Iterator[None]:
    before = csv.field_size_limit(MAX_RUN_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(before)


# The limit belongs to the whole process.
_with_long_cells = WhileNeeded(_raised_limit)


def _next_long_row(reader: Iterator[list[str]]) -> list[str] | None:
    with _with_long_cells:
        return next(reader, None)


def _is_a_name(cell: str) -> bool:
    return is_picture(cell) and not re.search("[\t;|]", cell)
