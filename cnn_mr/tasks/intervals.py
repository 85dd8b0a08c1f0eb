"""How far an accuracy can be trusted."""

import math
from collections.abc import Iterable
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def interval(accuracy: float | None, samples: int | None) -> list[float] | None:
    """Wilson's 95% interval, which unlike the usual one is not empty at 100%."""
    if accuracy is None or not samples:
        return None
    centre, spread = accuracy * samples + _Z**2 / 2, _Z * math.sqrt(accuracy * (1 - accuracy) * samples + _Z**2 / 4)
    low, high = ((centre + sign * spread) / (samples + _Z**2) for sign in (-1, 1))
    return [min(max(0.0, low), accuracy), max(min(1.0, high), accuracy)]


def in_words(accuracy: float | None, samples: int | None) -> str:
    """Empty if either is unknown."""
    bounds = interval(accuracy, samples)
    return "{:.1%} to {:.1%}".format(*bounds) if bounds else ""


def worth_of_mean(samples: Iterable[int]) -> float:
    """The mean of several shares, each of that many samples, is as sure as one share of this many."""
    counts = list(filter(None, samples))
    return len(counts) ** 2 / math.fsum(1 / count for count in counts) if counts else 0
