"""Decodes a network's scores for each step as a text. The last class is CTC's blank."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.numpy.kernels.losses import arrivals

Text = tuple[int, ...]
MAX_BEAM = 100


def greedy(logs: NDArray[Any]) -> Text:
    """The likeliest path through [step][class] log probabilities, without its repeats and then its blanks."""
    return tuple(label for label, _ in groupby(logs.argmax(axis=1).tolist()) if label != logs.shape[1] - 1)


def beam_search(logs: NDArray[Any], width: int) -> list[Text]:
    """Prefix beam search (Hannun et al. 2014): all the paths that spell one prefix count together. Likeliest first."""
    # Each prefix's probability of ending in a blank, and in its last character. They are rescaled at every step.
    beam: dict[Text, Sequence[float]] = {(): (1.0, 0.0)}
    for *characters, blank in np.exp(logs, dtype=np.float64).tolist():
        likely = heapq.nlargest(width, enumerate(characters), key=lambda pair: pair[1])
        grown: defaultdict[Text, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for prefix, (closed, open_) in beam.items():
            grown[prefix][0] += (closed + open_) * blank
            grown[prefix][1] += open_ * characters[prefix[-1]] if prefix else 0
            for label, p in likely:
                grown[(*prefix, label)][1] += p * (closed if prefix[-1:] == (label,) else closed + open_)
        best = heapq.nlargest(width, grown.items(), key=lambda pair: sum(pair[1]))
        scale = sum(best[0][1]) or 1
        beam = {prefix: (closed / scale, open_ / scale) for prefix, (closed, open_) in best}
    return [prefix for number, (prefix, ends) in enumerate(beam.items()) if sum(ends) or not number]


def decode(logs: NDArray[Any], beam: int) -> list[Text]:
    return beam_search(logs, beam) if beam > 1 else [greedy(logs)]


def probability(logs: NDArray[Any], text: Text) -> float:
    """Of all the paths that spell it."""
    states, entering = arrivals(logs, np.array(text, np.intp))
    return min(1.0, math.exp(np.logaddexp.reduce(entering[-1, -2:] + logs[-1, states[-2:]])))


def edit_distance(a: Sequence[object], b: Sequence[object]) -> int:
    """The fewest insertions, deletions and substitutions that turn one into the other."""
    if a == b:
        return 0
    row = list(range(len(b) + 1))
    for done, item in enumerate(a, 1):
        above, row = row, [done]
        for column, other in enumerate(b):
            row.append(min(above[column] + (item != other), above[column + 1] + 1, row[-1] + 1))
    return row[-1]
