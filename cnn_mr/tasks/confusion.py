"""The figures that follow from a network's mistakes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


class Confusion:
    """A confusion matrix, whose rows are the true classes. It keeps only the cells that are not zero.

    All the cells of 10,000 classes would take 800 MB.
    """

    def __init__(self, classes: int, true: NDArray[Any], predicted: NDArray[Any], samples: Counts | None = None):
        """A pair of classes may come several times. Without `samples`, each time counts once."""
        self.classes = classes
        cells, which = np.unique(true.astype(np.int64) * classes + predicted, return_inverse=True)
        self._true, self._predicted = np.divmod(cells, classes)
        self._samples = np.bincount(which, samples).astype(np.int64)
        right = np.where(self._true == self._predicted, self._samples, 0)
        self._row_sums = np.bincount(self._true, self._samples, classes).astype(np.int64)
        self._column_sums = np.bincount(self._predicted, self._samples, classes).astype(np.int64)
        self._diagonal = np.bincount(self._true, right, classes).astype(np.int64)

    def rows(self, chosen: Iterable[int] | None = None) -> Iterator[Counts]:
        """Each is made when it is asked for."""
        bounds = list(pairwise(np.searchsorted(self._true, np.arange(self.classes + 1))))
        for start, stop in bounds if chosen is None else (bounds[number] for number in chosen):
            row = np.zeros(self.classes, np.int64)
            row[self._predicted[start:stop]] = self._samples[start:stop]
            yield row

    @property
    def cells(self) -> Counts:
        """A row of [true class, predicted class, samples] for each."""
        return np.column_stack([self._true, self._predicted, self._samples])

    def largest(self) -> int:
        return int(self._samples.max())

    def per_class(self, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        counts = zip(names, self._diagonal.tolist(), self._row_sums.tolist(), self._column_sums.tolist(), strict=True)
        return {
            name: {"samples": true, "precision": _share(right, predicted), "recall": _share(right, true)}
            for name, right, true, predicted in counts
        }

    def macro(self) -> dict[str, float]:
        """Means over the classes that have samples. One that is never predicted has a precision of zero."""
        present = self._row_sums > 0
        right, true, predicted = (sums[present] for sums in (self._diagonal, self._row_sums, self._column_sums))
        return {
            "precision": float((right / np.maximum(predicted, 1)).mean()),
            "recall": float((right / true).mean()),
            "f1": float((2 * right / (true + predicted)).mean()),
        }

    def commonest_mistakes(self, count: int) -> list[list[int]]:
        wrong = self.cells[self._true != self._predicted]
        return list(wrong[np.argsort(-wrong[:, 2], kind="stable")[:count]].tolist())

    def most_confused(self, count: int) -> Counts:
        """The classes that take part in the most mistakes, in their own order."""
        mistakes = self._row_sums + self._column_sums - 2 * self._diagonal
        return np.sort(np.argsort(-mistakes, kind="stable")[:count])


def macro_recall(found: Iterable[int], samples: Iterable[int]) -> float:
    """Over the classes that have samples."""
    return fmean(right / count for right, count in zip(found, samples, strict=True) if count)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
