"""Labels that come as an array: a class or a number for each image, or a row of them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.labels import TAGS, VALUES, Targets
from cnn_mr.datasets.readers.labels.meaning import targets_in
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.source import LabelType
from cnn_mr.errors import Error


def targets_of(values: NDArray[Any], origin: str, names: NDArray[Any] | None, reading: Reading) -> Targets:
    """`names` say what numbers, or columns, stand for."""
    if values.ndim == 2 and values.shape[1] > 1 and reading.kind in (TAGS, VALUES):
        if names is not None and len(names) != values.shape[1]:
            raise Error(f"{origin} has {values.shape[1]} labels for an image, but {len(names)} names for them.")
        columns = [
            Column(None if names is None else _text(names[number]), number + 1, partial(list, map(_text, cells)))
            for number, cells in enumerate(values.T)
        ]
    else:
        cells = _cells(_one_for_each(values, origin, reading), origin, None if reading.kind == VALUES else names)
        has_lists = values.dtype.kind == "O" and any(isinstance(cell, list) for cell in cells)
        columns = [Column(None, 1, lambda: cells, has_lists)]
    targets = targets_in(Sheet(origin, columns, lambda row: f"{origin}, label {row}"), columns, reading)
    if None in targets.distinct:
        raise Error(f"{origin} has an empty label, number {list(targets).index(None)} counted from 0.")
    return replace(targets, label_type="str" if names is not None or targets.kind == VALUES else _type_of(values))


def _one_for_each(values: NDArray[Any], origin: str, reading: Reading) -> NDArray[Any]:
    if values.ndim == 2 and values.shape[1] > 1:
        if values.dtype.kind not in "buif" or ((values != 0).sum(axis=1) != 1).any() or (values.sum(axis=1) != 1).any():
            raise Error(
                f"{origin} has several labels for an image, and they are not one-hot.\n"
                "Pass --task multi-label if they are tags, or --task regression if they are quantities."
            )
        return np.asarray(values.argmax(axis=1))
    if values.dtype.kind == "f" and reading.kind != VALUES:
        if (odd := values[~np.isfinite(values) | (values != np.rint(values))]).size:
            raise Error(
                f"{origin} has the label {odd[0]:g}. A label should be a whole number or a name.\n"
                "For quantities, pass --task regression."
            )
        values = values.astype(np.int64)
    return values.ravel()


def _cells(values: NDArray[Any], origin: str, names: NDArray[Any] | None) -> Sequence[Any]:
    if values.dtype.kind == "O":
        return [list(map(_text, value)) if _is_a_list(value) else _text(value) for value in values]
    distinct, numbers = np.unique(values, return_inverse=True)
    if names is not None and distinct.dtype.kind in "iu":
        if distinct[0] < 0 or distinct[-1] >= len(names):
            raise Error(f"{origin} has labels from {distinct[0]} to {distinct[-1]}, but {len(names)} class names.")
        distinct = names[distinct]
    # As NumPy's text, each would take the room of the longest.
    return list(np.array(list(map(_text, distinct)), object)[numbers].tolist())


def _type_of(labels: NDArray[Any]) -> LabelType:
    """Columns of ticks are known by their numbers. Whole floats equal the integers that are given for them."""
    if labels.dtype.kind == "O":
        items = (item for label in labels.flat for item in (label if _is_a_list(label) else [label]))
        kinds = {np.dtype(kind).kind for kind in set(map(type, items))}
    else:
        kinds = {"i" if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind == "b" else labels.dtype.kind}
    return "bool" if kinds == {"b"} else "int" if kinds <= set("iuf") else "str"


def _is_a_list(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def _text(value: object) -> str:
    if value is None or value != value:  # As pandas marks a missing value.
        return ""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
