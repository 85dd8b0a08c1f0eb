"""A table's rows of text. Each format has a subclass, which loads them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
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
    path: Path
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

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def error(self, line: int, problem: str) -> Error:
        return Error(f"{self.place(line)}: {problem}")
