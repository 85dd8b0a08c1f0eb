"""Each tag's precision and recall at every threshold, from counts whose size does not grow with the samples'."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Logits are rounded up to steps this many to a unit, and that many to either side of zero.
STEPS, REACH = 1024, 2**16

# Rows of a place, which orders by tag and then by falling logit, and of the images there without and with the tag.
Ranks = NDArray[np.int64]
NO_RANKS: Ranks = np.zeros((0, 3), np.int64)


def ranks_of(scores: NDArray[Any], targets: NDArray[Any]) -> Ranks:
    steps = np.ceil(np.nan_to_num(scores).clip(-(REACH - 1) / STEPS, (REACH - 1) / STEPS) * STEPS).astype(np.int64)
    places, has_tag = np.arange(scores.shape[1]) * 2 * REACH + REACH - steps, targets.ravel() > 0
    return np.column_stack([places.ravel(), ~has_tag, has_tag])


def merged(parts: Sequence[Ranks]) -> Ranks:
    places, without, with_tag = np.concatenate(parts).T
    places, which = np.unique(places, return_inverse=True)
    return np.column_stack([places, *(np.bincount(which, own).astype(np.int64) for own in (without, with_tag))])


def per_tag(ranks: Ranks, tags: int) -> list[dict[str, Any]]:
    return list(map(_figures, np.split(ranks, np.searchsorted(ranks[:, 0], np.arange(1, tags) * 2 * REACH))))


def _figures(ranks: Ranks) -> dict[str, Any]:
    places, without, with_tag = ranks.T
    is_given = places % (2 * REACH) < REACH
    samples, right = int(with_tag.sum()), int(with_tag[is_given].sum())
    given, precisions = right + int(without[is_given].sum()), with_tag.cumsum() / (with_tag + without).cumsum()
    return {
        "samples": samples,
        "precision": right / given if given else None,
        "recall": right / samples if samples else None,
        "f1": 2 * right / (samples + given) if samples else None,
        "average_precision": float((precisions * with_tag).sum() / samples) if samples else None,
    }
