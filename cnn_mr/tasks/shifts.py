"""Gives rare classes their due, by raising each logit with the log of its class's rarity (Menon et al. 2021)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cnn_mr.tasks.task import HeldOut

# A class is rare if the largest has this many times its training samples.
RARITY = 3
# For calibrated logits, 1 gives the best macro recall.
MULTIPLES = np.arange(13) / 8
# A point of macro recall is worth two of accuracy, so that a network that knows nothing is not made to guess.
ACCURACY_WEIGHT = 0.5
LEAST_GAIN = 0.005
# A class's few samples say little of its recall. What the probabilities lead one to expect counts as this many more.
EXPECTED_SAMPLES = 30
# Often none of those few lies near the boundary. So much gain is then presumed, for each unit of log rarity.
PRESUMED_GAIN = 0.01


def has_rare(counts: Sequence[int]) -> bool:
    return RARITY * min(filter(None, counts)) <= max(counts)


def best_shifts(held_out: HeldOut, counts: Sequence[int], temperature: float) -> tuple[float, ...]:
    """No numbers, if none gain. `counts` are of the training samples, and `temperature` calibrates the outputs.

    What decides is rounded, since the last bits of NumPy's exponentials depend on the processor.
    """
    sizes = np.array(counts)
    rarities = np.where(sizes > 0, np.log(sizes.max() / np.maximum(sizes, 1)), 0)
    candidates = np.round(np.outer(MULTIPLES * temperature, rarities), 3)
    powers = np.exp((held_out.scores - held_out.scores.max(axis=1, keepdims=True)).astype(np.float64) / temperature)
    probabilities = powers / powers.sum(axis=1, keepdims=True)
    weights = (sizes > 0) / np.count_nonzero(sizes) + ACCURACY_WEIGHT * sizes / sizes.sum()
    measured = np.array([_recalls(held_out, shifts, probabilities) @ weights for shifts in candidates])
    doubts = EXPECTED_SAMPLES / (EXPECTED_SAMPLES + np.bincount(held_out.targets, minlength=len(sizes)))
    presumed = PRESUMED_GAIN * (rarities * doubts).mean() * MULTIPLES * (2 - MULTIPLES)
    merits = np.round(measured + presumed, 6)
    best = merits.argmax()
    return tuple(candidates[best].tolist()) if merits[best] >= merits[0] + LEAST_GAIN else ()


def _recalls(held_out: HeldOut, shifts: NDArray[np.float64], probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    labels, answers, classes = held_out.targets, (held_out.scores + shifts).argmax(axis=1), len(shifts)
    expected = np.bincount(answers, probabilities[np.arange(len(answers)), answers], classes)
    expected = expected / np.maximum(probabilities.sum(axis=0), np.finfo(np.float64).tiny)
    found, samples = np.bincount(labels, answers == labels, classes), np.bincount(labels, minlength=classes)
    return np.asarray((found + EXPECTED_SAMPLES * expected) / (samples + EXPECTED_SAMPLES))
