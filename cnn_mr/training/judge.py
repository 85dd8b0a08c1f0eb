"""Judges a network's features by a ridge regression, which is scored on pictures that it was not fitted to."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.source import Images
from cnn_mr.errors import Error
from cnn_mr.models import inference
from cnn_mr.models.embeddings import cut_before_head
from cnn_mr.models.model import AnyModel

MOST_FEATURES, FOLDS = 4096, 8
# Relative to the features' variance.
_PENALTIES = 0.01, 0.1, 1, 10
# Every figure is rounded, so that no processor's last bits decide.
_DIGITS = 3
# Two classes are compared if each has so many pictures, and told apart from so many standard errors.
_LEAST_OF_A_CLASS, _TOLD_APART = 8, 2

Matrix = NDArray[np.float64]


class Kept(NamedTuple):
    """The share of the labels' signal that a view keeps: in `all`, and for the `worst` two classes or the worst tag.

    The worst is given the benefit of the doubt. If any two cannot be told apart in the first place, it `is_blind`.
    If any two change places beyond all doubt, it `swaps` them.
    """

    all: float
    worst: float
    is_blind: bool
    swaps: bool


@dataclass(frozen=True)
class Judgement:
    """`targets` have a column for each class, tag or quantity. `predictions` of them are [view][sample][column]."""

    targets: Matrix
    predictions: Matrix

    @cached_property
    def _errors(self) -> Matrix:
        """Each sample's in the first view, as a share of the targets' variance."""
        centred = self.targets - self.targets.mean(axis=0)
        return np.asarray(np.square(self.predictions[0] - centred).sum(axis=1) / (np.square(centred).sum() or 1))

    @property
    def explained(self) -> float:
        """R²."""
        return round(1 - float(self._errors.sum()), _DIGITS)

    def beats(self, other: "Judgement", margin: float) -> bool:
        """On the same pictures, by that much R² and beyond chance."""
        chance = 2 * float((self._errors - other._errors).std()) * math.sqrt(len(self.targets))
        return round(self.explained - other.explained - max(margin, chance), _DIGITS) > 0

    def kept(self, view: int, of_tags: bool) -> Kept | None:
        """Against the first view. None if that has no signal."""
        plain, altered = self.predictions[0], self.predictions[view]
        centred = self.targets - self.targets.mean(axis=0)
        signal = (plain * centred).sum(axis=1)
        if not round(signal.mean() - 3 * signal.std() / math.sqrt(len(signal)), 2 * _DIGITS) > 0:
            return None
        worst, is_blind, swaps = 1.0, False, False
        for (gap, error), (lost, doubt) in zip(
            self._gaps(plain, of_tags), self._gaps(plain - altered, of_tags), strict=True
        ):
            if round(gap - _TOLD_APART * error, 2 * _DIGITS) <= 0:
                is_blind = True
            else:  # A gap that is reversed is not in doubt.
                worst = min(worst, 1 - (lost if lost > gap else lost - 2.5 * doubt) / gap)
                swaps |= round(lost - gap - 3 * error, 2 * _DIGITS) > 0
        return Kept(
            round(float((altered * centred).sum() / signal.sum()), _DIGITS), round(worst, _DIGITS), is_blind, swaps
        )

    def _gaps(self, scores: Matrix, of_tags: bool) -> Iterator[tuple[float, float]]:
        """How far the scores set each two classes apart, or each tag from its absence, with the standard error."""
        members = self.targets.T > 0
        if of_tags:
            sides = ((column[has], column[~has]) for column, has in zip(scores.T, members, strict=True))
        else:
            rows = {number: scores[has] for number, has in enumerate(members) if has.sum() >= _LEAST_OF_A_CLASS}
            sides = ((rows[a][:, a] - rows[a][:, b], rows[b][:, a] - rows[b][:, b]) for a, b in combinations(rows, 2))
        for high, low in sides:
            if min(len(high), len(low)) >= _LEAST_OF_A_CLASS:
                yield float(high.mean() - low.mean()), math.sqrt(high.var() / len(high) + low.var() / len(low))


def judged(features: NDArray[np.float32], targets: Matrix, keys: NDArray[np.uint64]) -> Judgement:
    """It is fitted to the first view alone. Samples of one key are left out together, unless they overfill a fold."""
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    folds = np.where(sizes[groups] * FOLDS > len(keys), np.arange(len(keys)), groups) % FOLDS
    mean, deviation = features[0].mean(axis=0, dtype=np.float64), features[0].std(axis=0, dtype=np.float64)
    deviation += deviation.mean() / 4 or 1
    plain = (features[0] - mean) / deviation
    variance = np.square(plain).sum(axis=1).mean() or 1
    # The constant gives the regression a bias.
    products = np.stack([(view - mean) / deviation @ plain.T / variance + 1 for view in features])
    centred, predictions = targets - targets.mean(axis=0), np.zeros((len(_PENALTIES), len(features), *targets.shape))
    for held in (folds == fold for fold in np.unique(folds)):
        fitted, across = products[0][~held][:, ~held], products[:, held][:, :, ~held]
        for penalty, predicted in zip(_PENALTIES, predictions, strict=True):
            predicted[:, held] = across @ np.linalg.solve(fitted + penalty * np.eye(len(fitted)), centred[~held])
    return max((Judgement(targets, predicted) for predicted in predictions), key=lambda judgement: judgement.explained)


def features_of(model: AnyModel, images: Iterable[Images], samples: int) -> NDArray[np.float32]:
    """What its head is given, as [sample][feature]. If those are very many, neighbours are added up."""
    try:
        trunk = model.half(cut_before_head(model.graph), 0)
    except Error:  # It is all head.
        trunk = model
    size = trunk.graph.output.size
    starts = np.arange(0, size, -(-size // MOST_FEATURES))
    blocks = (block.reshape(len(block), size) for block in inference.outputs(trunk, images, trunk.scorer(samples)))
    summed = [np.add.reduceat(np.nan_to_num(block, posinf=0, neginf=0), starts, axis=1) for block in blocks]
    return np.concatenate(summed)
