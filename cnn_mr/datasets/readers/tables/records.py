"""Tables whose columns have names, and whose cells have types: JSON, Parquet and DataFrames."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers.encodings import encoding_of_file, text_of
from cnn_mr.datasets.readers.tables.mask_columns import cell_limit
from cnn_mr.datasets.readers.tables.table import Row, Table, trimmed
from cnn_mr.datasets.source import MAX_CLASSES
from cnn_mr.errors import Error, os_errors

MAX_JSON_BYTES = 2**28
# Objects that each have other keys would make a table of mostly nothing.
MAX_CELLS_A_VALUE, FREE_CELLS = 8, 2**22


class Records(Table):
    """Its lines count from 1, and are called by the `unit`."""

    def __init__(self, path: Path, header: Sequence[str], columns: Sequence[Sequence[Any]], unit: str = "row") -> None:
        self.path, self.header, self._unit = path, [title.strip() for title in header], unit
        self._columns = [["", *map(_cell, column)] for column in columns]

    def rows(self) -> Iterator[Row]:
        if self.header:
            yield Row(0, list(self.header))
        limit = cell_limit(self.header)
        for line, values in enumerate(zip(*self._columns, strict=True)):
            if cells := trimmed(map(str, values)):
                if max(map(len, cells)) > limit:
                    raise self.error(line, f"a cell is past the limit of {limit:,} characters.")
                yield Row(line, cells)

    def lists(self, column: int) -> Sequence[str | list[str]] | None:
        return self._columns[column] if any(isinstance(cell, list) for cell in self._columns[column]) else None

    def place(self, line: int) -> str:
        return f"{self.path}, {self._unit} {line}"


def _cell(value: Any) -> str | list[str]:
    if isinstance(value, dict):  # As Label Studio has several choices, and Hugging Face a picture.
        value = value.get("choices", value.get("path", value))
    if isinstance(value, list | tuple | set | np.ndarray):
        return list(map(_text, value))
    return _text(value)


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    is_missing = value is None or (isinstance(value, float | np.floating) and value != value)
    return "" if is_missing else str(value).strip()


def of_json(path: Path, given_encoding: str | None) -> Records:
    """An object on each line, a list of them, or one with a label for each picture. Any other JSON has no rows."""
    encoding, has_lines = encoding_of_file(path, given_encoding), path.suffix.lower() != ".json"
    with os_errors(f"read {path}"):
        if path.stat().st_size > MAX_JSON_BYTES:
            raise Error(f"{path} is past the limit of {MAX_JSON_BYTES:,} bytes for JSON.\nSave it as CSV.")
    text = text_of(path, encoding)
    if has_lines:
        objects = [parsed(path, line.strip() or "{}", number) for number, line in enumerate(text.split("\n"), 1)]
    elif not isinstance(objects := parsed(path, text, 1), list):
        pairs = objects.items() if isinstance(objects, dict) and is_picture(next(iter(objects), "")) else ()
        objects = [{"file": file, **(label if isinstance(label, dict) else {"label": label})} for file, label in pairs]
    unit = "line" if has_lines else "item"
    if number := next((number for number, found in enumerate(objects, 1) if not isinstance(found, dict)), None):
        raise Error(f'{path}, {unit} {number}: this is not an object, such as {{"file": "1.jpg", "label": "cat"}}.')
    keys = list({key: None for found in objects for key in found})
    if len(keys) > MAX_CLASSES or len(keys) * len(objects) > FREE_CELLS + MAX_CELLS_A_VALUE * sum(map(len, objects)):
        raise Error(f"{path} has {len(keys):,} different keys, too many for a table.")
    records = Records(path, keys, [[found.get(key) for found in objects] for key in keys], unit)
    records.encoding = encoding
    return records


def parsed(path: object, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise Error(f"{path}, line {line}: this is not valid JSON ({getattr(error, 'msg', error)}).") from error
