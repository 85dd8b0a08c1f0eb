"""Run lengths as Kaggle writes them: `start length start length …`, with pixels counted from 1."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.addresses import Address, contents_at
from cnn_mr.datasets.pixels import Target, decode
from cnn_mr.errors import Error

LOOKED_AT = 8
# One direction must be better than the other by this factor.
_MARGIN = 1.25
# Added to each outline, so that a tiny one decides nothing.
_SLACK = 16


def runs_in(cell: str, place: object) -> NDArray[np.int64]:
    """A row (start, length) for each, counted from 0. Some files do that already for a run at the first pixel."""
    numbers = re.sub(r"[\[\],']", " ", cell).split()
    if len(numbers) % 2 or not re.fullmatch(r"[0-9]*", "".join(numbers)) or any(len(one) > 15 for one in numbers):
        raise Error(f"{place}: the run lengths should be pairs of whole numbers, such as `1 3 10 5`.")
    runs = np.array(numbers, np.int64).reshape(-1, 2)
    return np.maximum(runs - [1, 0], 0)


def go_by_rows(pictures: Sequence[Address], runs: Sequence[NDArray[Any]]) -> bool:
    """Read the wrong way, a mask is streaks. On a square it is only transposed, and its outline misses the edges."""
    votes = 0
    for file, ours in zip(contents_at(pictures), runs, strict=True):
        if isinstance(planes := decode(file, Target()), str):
            continue
        grey = planes.mean(axis=0, dtype=np.float32)
        height, width = grey.shape
        flat = np.zeros(grey.size, bool)
        for start, length in ours.tolist():
            flat[start : start + length] = True
        by_rows, by_columns = (
            _fit(mask, grey) for mask in (flat.reshape(height, width), flat.reshape(width, height).T)
        )
        votes += (by_rows > _MARGIN * by_columns) - (by_columns > _MARGIN * by_rows)
    return 2 * votes > len(pictures)


def _fit(mask: NDArray[np.bool_], grey: NDArray[np.float32]) -> float:
    """How short its outline is, or on a square, how much the picture changes across it."""
    outlines = [np.diff(mask, axis=axis) for axis in (0, 1)]
    length = _SLACK + sum(int(outline.sum()) for outline in outlines)
    if mask.shape[0] != mask.shape[1]:
        return 1 / length
    steps = [abs(np.diff(grey, axis=axis)) for axis in (0, 1)]
    across = sum(float(step[outline].sum()) for step, outline in zip(steps, outlines, strict=True))
    return (across + _SLACK * float(grey.std())) / length
