"""A table's rows of text. Each format has a subclass, which loads them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cnn_mr.errors import Error

# A title and a header are looked for in this many rows.
HEAD_ROWS = 100


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table(ABC):
    """`header` is given if the format has one. Otherwise it is looked for among the rows."""

    path: Path
    header: Sequence[str] = ()
    # Of a workbook's sheet.
    title = ""
    encoding, delimiter = "utf-8", ""

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """Without empty rows, spaces around cells, or empty cells at a row's end."""

    @cached_property
    def head(self) -> list[Row]:
        return list(islice(self.rows(), HEAD_ROWS))

    def body(self, header: list[str], start: int) -> Iterator[Row]:
        """From that line on. Files that were joined repeat their header."""
        return (row for row in self.rows() if row.line >= start and row.cells != header)

    def lists(self, column: int) -> Sequence[str | list[str]] | None:
        """If some of its cells are lists, that of each line."""
        return None

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def error(self, line: int, problem: str) -> Error:
        return Error(f"{self.place(line)}: {problem}")


def trimmed(cells: Iterable[str]) -> list[str]:
    """As `rows` gives them."""
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept
