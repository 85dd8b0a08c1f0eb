"""Loads the sheets of an Excel workbook. A formula gives the value that was saved with it."""

import logging
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cnn_mr.datasets.readers.labels.sheet import left_out
from cnn_mr.datasets.readers.tables.table import Row, Table, trimmed
from cnn_mr.errors import Error, os_errors
from cnn_mr.interrupts import uninterrupted

log = logging.getLogger(__name__)

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+[0-9]+:[A-Z]+[0-9]+)"')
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
        from openpyxl.reader.excel import ExcelReader

    warnings.filterwarnings("ignore", module=r"openpyxl\.")  # They are of styles and extensions.
    with os_errors(f"read {path}"), path.open("rb") as file:
        try:
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            if size > (limit := min(MAX_BYTES, max(RATIO_FROM_BYTES, MAX_RATIO * path.stat().st_size))):
                raise Error(f"{path} unpacks to more than its limit of {limit:,} bytes.\nSave it as CSV.")
            (reader := ExcelReader(file, read_only=True, data_only=True)).read()
            members = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
            hidden = [sheet.title for sheet in reader.wb.worksheets if sheet.sheet_state != "visible"]
            for note in left_out(hidden, "hidden sheet", f"of {path.name}"):
                log.warning("%s", note)
            return [
                Worksheet(path, sheet.title, list(_rows(path, sheet, reader.archive.read(members[sheet.title]))))
                for sheet in reader.wb.worksheets
                if sheet.title not in hidden
            ]
        except Error:
            raise
        except Exception as error:  # openpyxl's have no common type.
            raise Error(f"{path} is damaged, has a password, or is no workbook ({error}).") from error


def _rows(path: Path, sheet: Any, xml: bytes) -> Iterator[Row]:
    """Cells that are merged down a column each get the value. Read row by row, openpyxl omits them."""
    from openpyxl.utils import range_boundaries

    starting, count = defaultdict(list), 0
    for area in _MERGED.findall(xml):
        left, top, _, bottom = range_boundaries(area.decode())
        starting[top].append((left - 1, bottom))
    merged: dict[int, tuple[str, int]] = {}
    sheet.reset_dimensions()  # Some programs write wrong ones.
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = dict(enumerate("" if value is None else str(value) for value in values))
        merged = {column: (cell, bottom) for column, (cell, bottom) in merged.items() if line <= bottom}
        merged |= {column: (cells.get(column, ""), bottom) for column, bottom in starting.get(line, ())}
        if any(cells.values()):
            cells |= {column: cell for column, (cell, _) in merged.items()}
        width = 1 + max(cells, default=0)
        if (count := count + width + len(merged)) > MAX_CELLS:
            raise Error(f"{path} has a sheet past the limit of {MAX_CELLS:,} cells.\nSave it as CSV.")
        if row := trimmed(cells.get(column, "") for column in range(width)):
            yield Row(line, row)
