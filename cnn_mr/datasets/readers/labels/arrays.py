"""Labels that come as an array: a class or a number for each image, or a row of them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.labels import TAGS, VALUES, as_tags
from cnn_mr.datasets.readers.labels.limits import check_arrays
from cnn_mr.datasets.readers.labels.meaning import labels_in
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.source import Labels
from cnn_mr.errors import Error


def labels_of(
    values: NDArray[Any], origin: str, names: NDArray[Any] | None, reading: Reading
) -> tuple[str, tuple[str, ...], Labels]:
    """Their kind, the different labels, and each sample's number among those."""
    check_arrays(values, names, origin)
    if values.dtype.kind == "O":  # As NumPy's text, each would take the room of the longest.
        values = np.array([_text(value) for value in values.ravel()], object).reshape(values.shape)
    if values.ndim == 2 and values.shape[1] > 1:
        if reading.kind in (TAGS, VALUES):
            return _of_columns(values, origin, names, reading)
        if values.dtype.kind not in "buif" or ((values != 0).sum(axis=1) != 1).any() or (values.sum(axis=1) != 1).any():
            raise Error(
                f"{origin} has several labels for an image, and they are not one-hot.\n"
                "Pass --task multi-label if they are tags, or --task regression if they are quantities."
            )
        values = values.argmax(axis=1)
    if values.dtype.kind == "f" and reading.kind != VALUES:
        if (odd := values[~np.isfinite(values) | (values != np.rint(values))]).size:
            raise Error(
                f"{origin} has the label {odd[0]:g}. A label should be a whole number or a name.\n"
                "For quantities, pass --task regression."
            )
        values = values.astype(np.int64)
    distinct, numbers = np.unique(values.ravel(), return_inverse=True)
    if names is not None and distinct.dtype.kind in "iu" and reading.kind != VALUES:
        if distinct[0] < 0 or distinct[-1] >= len(names):
            raise Error(f"{origin} has labels from {distinct[0]} to {distinct[-1]}, but {len(names)} class names.")
        distinct = names[distinct]
    texts = np.array(list(map(_text, distinct)), object)[numbers].tolist()
    kind, labels = _meant([Column(None, 1, lambda: texts)], origin, reading)
    if "" in labels:
        raise Error(f"{origin} has an empty label.")
    return kind, *_numbered(labels)


def _of_columns(
    values: NDArray[Any], origin: str, names: NDArray[Any] | None, reading: Reading
) -> tuple[str, tuple[str, ...], Labels]:
    if names is not None and len(names) != values.shape[1]:
        raise Error(f"{origin} has {values.shape[1]} labels for an image, but {len(names)} names for them.")
    columns = [
        Column(None if names is None else _text(names[number]), number + 1, partial(list, map(_text, own)))
        for number, own in enumerate(values.T)
    ]
    kind, labels = _meant(columns, origin, reading)
    return kind, *_numbered(labels)


def _meant(columns: Sequence[Column], origin: str, reading: Reading) -> tuple[str, list[str]]:
    sheet = Sheet(origin, columns, lambda row, problem: Error(f"{origin}, label {row}: {problem}"))
    return labels_in(sheet, columns, reading)


def _numbered(labels: Sequence[str]) -> tuple[tuple[str, ...], Labels]:
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return tuple(numbers), np.fromiter(map(numbers.__getitem__, labels), np.int32, len(labels))


def _text(value: object) -> str:
    if isinstance(value, list | tuple | set | np.ndarray):
        return as_tags(map(_text, value))
    if value is None or value != value:  # As pandas marks a missing value.
        return ""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
