"""A table's rows, whatever separates its cells, and the meaning of its column names."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cnn_mr.datasets.source import words
from cnn_mr.errors import Error, os_errors

# A title and a header are looked for in this many rows.
HEAD_ROWS = 100
MAX_LINE = 2**24

LABEL_NAMES = ("label", "labels", "class", "classname", "labelname", "category", "target", "y", "digit")
TEXT_NAMES = ("text", "transcription")
SPLIT_NAMES = ("split", "set", "subset", "dataset", "partition", "usage")
ROW_NUMBER_NAMES = ("", "id", "index", "idx", "unnamed", "row", "no", "imageid")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Decimal commas can make a comma look as good as the real separator, so it comes last.
        self.delimiter = max("\t;|,", key=self._evenness)
        self.head = list(islice(self.rows(), HEAD_ROWS))

    def rows(self) -> Iterator[Row]:
        """Without empty rows, spaces around cells, or empty cells at a row's end."""
        reader = csv.reader(self._lines(), delimiter=self.delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise self.error(line, f"this is not valid CSV ({error}). Is a quote left open?") from error

    def error(self, line: int, problem: str) -> Error:
        return Error(f"{self.path}, line {line}: {problem}")

    def _evenness(self, delimiter: str) -> int:
        """How many of the first rows this cuts into one and the same number of cells."""
        lines = islice(filter(str.strip, self._lines()), HEAD_ROWS)
        try:
            widths = Counter(len(cells) for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return 0
        return max((count for width, count in widths.items() if width > 1), default=0)

    def _lines(self) -> Iterable[str]:
        with os_errors(f"read {self.path}"), self.path.open(encoding="utf-8-sig", newline="") as file:
            try:
                while line := file.readline(MAX_LINE):
                    if len(line) == MAX_LINE:
                        raise Error(f"{self.path} has a line past the limit of {MAX_LINE:,} characters.")
                    if "\0" in line:
                        raise UnicodeError
                    yield line
            except UnicodeError as error:
                raise Error(f"{self.path} is not UTF-8 text.\nSave it as `CSV UTF-8`.") from error


def columns_named(header: Sequence[str], names: Collection[str]) -> list[int]:
    """Case, spaces and punctuation aside."""
    return [number for number, cell in enumerate(header) if "".join(words(cell)) in names and not cell.isdigit()]
