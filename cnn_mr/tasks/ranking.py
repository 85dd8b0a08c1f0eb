"""Each tag's precision and recall at every threshold, from how many images have each rounded logit.

Those counts are packed, and only one band of tags is unpacked at a time.
"""

import zlib
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Logits are rounded up to steps this many to a unit, and that many to either side of zero.
STEPS, REACH = 1024, 2**16
BAND_TAGS = 16
# So many logits wait to be counted, since each counting unpacks and packs every band.
WAITING_LOGITS = 2**23

# A band's rows: a place, which orders by tag and then by falling logit, and the images there without and with the tag.
Ranks = NDArray[np.int64]
Packed = NDArray[np.uint8]
_NO_RANKS: Ranks = np.zeros((0, 3), np.int64)


class Ranking:
    """Counts blocks of logits as they come."""

    def __init__(self, tags: int) -> None:
        self._bands = [_packed(_NO_RANKS)] * len(range(0, tags, BAND_TAGS))
        self._waiting: list[NDArray[np.int32]] = []

    def add(self, scores: NDArray[Any], targets: NDArray[Any]) -> None:
        """A negative target is unknown, and is not counted."""
        steps = np.ceil(np.nan_to_num(scores).clip(-(REACH - 1) / STEPS, (REACH - 1) / STEPS) * STEPS).astype(np.int32)
        places = np.arange(scores.shape[1], dtype=np.int32) % BAND_TAGS * 2 * REACH + REACH - steps
        self._waiting.append(np.where(targets < 0, -1, 2 * places + (targets > 0)))
        if sum(block.size for block in self._waiting) >= WAITING_LOGITS:
            self._count_waiting()

    def bands(self) -> list[Packed]:
        if self._waiting:
            self._count_waiting()
        return self._bands

    def _count_waiting(self) -> None:
        for number, band in enumerate(self._bands):
            tags = slice(number * BAND_TAGS, (number + 1) * BAND_TAGS)
            keys, counts = np.unique(np.concatenate([block[:, tags] for block in self._waiting]), return_counts=True)
            (places, has_tag), counts = np.divmod(keys[keys >= 0], 2), counts[keys >= 0]
            added = np.column_stack([places, counts * (1 - has_tag), counts * has_tag])
            self._bands[number] = _packed(_merged(_unpacked(band), added))
        self._waiting = []


def per_tag(shards: Iterable[Sequence[Packed]], tags: int) -> list[dict[str, Any]]:
    """From each shard's `bands`."""
    figures = list[dict[str, Any]]()
    for band in zip(*shards, strict=True):
        ranks = reduce(_merged, map(_unpacked, band))
        figures += map(_figures, np.split(ranks, np.searchsorted(ranks[:, 0], np.arange(1, BAND_TAGS) * 2 * REACH)))
    return figures[:tags]


def _merged(first: Ranks, second: Ranks) -> Ranks:
    rows = np.concatenate([first, second])
    rows = rows[np.argsort(rows[:, 0], kind="stable")]  # That kind makes use of the two being sorted.
    starts = np.flatnonzero(np.diff(rows[:, 0], prepend=-1))
    return np.column_stack([rows[starts, 0], np.add.reduceat(rows[:, 1:], starts)])


def _packed(ranks: Ranks) -> Packed:
    """The gaps between places are small and so are the counts, so most bytes of equal weight are runs of zeros."""
    columns = np.array([np.diff(ranks[:, 0], prepend=0), ranks[:, 1], ranks[:, 2]], "<u4")
    planes, packer = columns.reshape(-1, 1).view(np.uint8).T, zlib.compressobj(strategy=zlib.Z_RLE)
    return np.frombuffer(packer.compress(planes.tobytes()) + packer.flush(), np.uint8)


def _unpacked(packed: Packed) -> Ranks:
    planes = np.frombuffer(zlib.decompress(np.asarray(packed).data), np.uint8).reshape(4, -1)
    gaps, without, with_tag = np.column_stack(list(planes)).view("<u4").reshape(3, -1).astype(np.int64)
    return np.column_stack([gaps.cumsum(), without, with_tag])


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
