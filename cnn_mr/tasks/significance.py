"""Whether two models differ beyond chance on the same samples. All tests are two-sided."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.05


def sign_test(leads: NDArray[np.integer]) -> float:
    """The exact chance of so large a total, if each group's lead were as likely to be the other model's.

    A lead is how many more of a group's samples the first model gets right. For groups of one, this is McNemar's test.
    """
    chances = np.ones(1)  # Of each sum of the leads that fall to the first model.
    for size, count in zip(*np.unique(np.abs(leads[leads != 0]), return_counts=True), strict=True):
        spread = np.zeros(size * count + 1)
        spread[::size] = _binomial(count)
        chances = np.convolve(chances, spread)
    lesser = min(leads[leads > 0].sum(), -leads[leads < 0].sum())
    return min(1.0, 2 * float(chances[: lesser + 1].sum()))


def _binomial(tosses: int) -> NDArray[np.float64]:
    steps = np.log(np.arange(tosses, 0, -1) / np.arange(1, tosses + 1))
    return np.asarray(np.exp(np.concatenate([[0], steps.cumsum()]) - tosses * math.log(2)))


class Jackknife(NamedTuple):
    """A figure, and what it is `without` each part of the samples in turn. It need not be a mean over samples."""

    value: float
    without: NDArray[np.float64]

    def minus(self, other: "Jackknife") -> "Jackknife":
        return Jackknife(self.value - other.value, self.without - other.without)

    @property
    def freedom(self) -> int:
        return len(self.without) - 1

    @property
    def error(self) -> float:
        return math.sqrt(self.freedom * self.without.var())

    def interval(self) -> tuple[float, float]:
        margin = _critical_t(self.freedom) * self.error
        return self.value - margin, self.value + margin

    def p_value(self) -> float:
        """Of its being zero. If all parts agree exactly, only their signs are evidence."""
        if not self.value:
            return 1.0
        return t_tails(self.value / self.error, self.freedom) if self.error else 0.5**self.freedom


@cache
def _critical_t(freedom: int) -> float:
    low, high = 0.0, 100.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if t_tails(middle, freedom) > LEVEL else (low, middle)
    return high


def t_tails(t: float, freedom: int) -> float:
    """The chance that Student's t is further from zero, by the finite series for whole degrees of freedom."""
    angle, is_odd = math.atan(abs(t) / math.sqrt(freedom)), freedom % 2
    term, total = math.sin(angle) * math.cos(angle) ** is_odd, 0.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return max(0.0, 1 - (2 / math.pi * (angle + total) if is_odd else total))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them all is at most the level."""
    order, adjusted = np.argsort(p_values, kind="stable"), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return list(map(float, adjusted.clip(max=1)))
