"""Accuracy against coverage: how often a network is right if it answers only where it is sure enough."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Probabilities crowd near 1, so the steps get finer there.
THRESHOLDS = np.concatenate([np.arange(100) / 100, np.arange(991, 1000) / 1000, np.arange(9991, 10_000) / 10_000])
NO_COUNTS = np.zeros((2, len(THRESHOLDS)), np.int64)
_SHOWN = 1.0, 0.99, 0.95, 0.9, 0.8, 0.7, 0.5

Point = dict[str, Any]


def counted(probabilities: NDArray[Any], are_right: NDArray[np.bool_]) -> NDArray[np.int64]:
    """From each threshold to the next: the answers, and the right ones."""
    steps = np.searchsorted(THRESHOLDS, np.nan_to_num(probabilities), side="right") - 1
    return np.array([np.bincount(some, minlength=len(THRESHOLDS)) for some in (steps, steps[are_right])])


def curve(shards: Iterable[NDArray[np.int64]]) -> list[Point]:
    """Of the answers whose probability is at least each threshold, as far as that changes them."""
    counts = sum(shards, NO_COUNTS)
    answered, right = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1].tolist()
    return [
        {
            "threshold": float(THRESHOLDS[step]),
            "samples": answered[step],
            "coverage": answered[step] / answered[0],
            "accuracy": right[step] / answered[step],
        }
        for step in np.flatnonzero(counts[0])
    ]


def landmarks(points: Sequence[Point]) -> list[Point]:
    """A few of a curve's points, for a table."""
    return [points[last - 1] for last in sorted({sum(at["coverage"] >= least for at in points) for least in _SHOWN})]
