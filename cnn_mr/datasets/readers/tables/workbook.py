"""Loads the sheets of an Excel workbook. A formula gives the value that was saved with it."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from cnn_mr.datasets.readers.tables.table import Row, Table, trimmed
from cnn_mr.errors import Error, os_errors
from cnn_mr.interrupts import uninterrupted

MAX_BYTES, MAX_CELLS = 2**28, 2**24
# A sheet's XML shrinks about tenfold. Small ones are exempt.
MAX_RATIO, RATIO_FROM_BYTES = 100, 2**24


class Worksheet(Table):
    def __init__(self, path: Path, title: str, rows: Sequence[Row]) -> None:
        self.path, self.title, self._rows = path, title, rows

    def rows(self) -> Iterator[Row]:
        return iter(self._rows)

    def place(self, line: int) -> str:
        return f"{self.path}, sheet `{self.title}`, row {line}"


def sheets_of(path: Path) -> list[Worksheet]:
    with uninterrupted():
        import openpyxl

    warnings.filterwarnings("ignore", module=r"openpyxl\.")  # They are of styles and extensions.
    with os_errors(f"read {path}"), path.open("rb") as file:
        try:
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            if size > (limit := min(MAX_BYTES, max(RATIO_FROM_BYTES, MAX_RATIO * path.stat().st_size))):
                raise Error(f"{path} unpacks to more than its limit of {limit:,} bytes.\nSave it as CSV.")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                return [Worksheet(path, sheet.title, list(_rows(path, sheet))) for sheet in book.worksheets]
        except Error:
            raise
        except Exception as error:  # openpyxl's have no common type.
            raise Error(f"{path} is damaged, has a password, or is no workbook ({error}).") from error


def _rows(path: Path, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs write wrong ones.
    count = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if (count := count + 1 + len(values)) > MAX_CELLS:
            raise Error(f"{path} has a sheet past the limit of {MAX_CELLS:,} cells.\nSave it as CSV.")
        if cells := trimmed("" if value is None else str(value) for value in values):
            yield Row(line, cells)
