"""How large labels may be. Each is spelt out, compared and sorted several times, and stored in every checkpoint."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnn_mr.datasets.readers.labels.sheet import Column, Sheet
from cnn_mr.datasets.source import MAX_CLASSES
from cnn_mr.errors import Error

# The characters of a class, a tag, a number or a text, and of a cell, which may hold many tags. That is `csv`'s limit.
MAX_LABEL, MAX_CELL = 1000, 2**17
# An array of text is as wide as its longest cell. Only a small one may be wider than this.
WIDE_CHARACTERS, SMALL_BYTES = 4096, 2**25
# In an array of labels, and in one of names, which the labels need not all use.
MAX_VALUES, MAX_NAMES = 2**28, 10 * MAX_CLASSES


def check_columns(sheet: Sheet, columns: Sequence[Column], are_tags: bool) -> None:
    if len(columns) > MAX_CLASSES:
        raise Error(f"{sheet.origin} has {len(columns):,} columns of labels, past the limit of {MAX_CLASSES:,}.")
    for column in columns:
        if len(column.title or "") > MAX_LABEL:
            raise Error(f"{sheet.origin} has a column whose name is past the limit of {MAX_LABEL:,} characters.")
        for row, cell in enumerate(column.cells):
            if len(cell) > MAX_LABEL:
                is_split = are_tags and len(cell) <= MAX_CELL
                labels = column.lists[row] if column.has_lists else re.split(r"[\s,;|]", cell) if is_split else [cell]
                if (longest := max(map(len, labels))) > MAX_LABEL:
                    limit = MAX_CELL if are_tags and len(labels) == 1 and longest > MAX_CELL else MAX_LABEL
                    raise sheet.error(row, f"the label has {longest:,} characters, past the limit of {limit:,}.")


def check_arrays(labels: Any, names: Any, origin: str) -> None:
    """`names` are the classes', or None. Only shapes and types are looked at, so the arrays need not have been read."""
    if (columns := math.prod(labels.shape[1:])) > MAX_CLASSES:
        raise Error(f"{origin} has {columns:,} labels for an image, past the limit of {MAX_CLASSES:,}.")
    if (count := math.prod(labels.shape)) > MAX_VALUES:
        raise Error(f"{origin} has {count:,} labels in all, past the limit of {MAX_VALUES:,}.")
    if names is not None and (count := math.prod(names.shape or ())) > MAX_NAMES:
        raise Error(f"{origin} has {count:,} class names, past the limit of {MAX_NAMES:,}.")
    for array in [labels] if names is None else [labels, names]:
        check_width(array.shape or (), array.dtype, origin)


def check_width(shape: Sequence[int], dtype: np.dtype[Any], origin: str) -> None:
    width = dtype.itemsize // (4 if dtype.kind == "U" else 1)
    if width > (limit := MAX_CELL if math.prod(shape) * dtype.itemsize <= SMALL_BYTES else WIDE_CHARACTERS):
        raise Error(f"{origin} has labels of {width:,} characters, past the limit of {limit:,}.")
