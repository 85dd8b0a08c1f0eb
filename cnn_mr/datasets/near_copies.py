"""Finds the pairs of thumbnails that are near copies, with work that grows linearly.

A thumbnail's outline is its lowest frequencies. Random hyperplanes sort the outlines into small leaves, several times
over. Within a leaf all are compared, and only the most alike are aligned. Digits, X-rays or parts from one line are
alike without being copies, so a pair must also be far closer than the other pictures around it.

As in `thumbnails.py` all sums are exact, and the order of the thumbnails does not matter.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.blas import one_thread
from cnn_mr.datasets.source import Rows
from cnn_mr.datasets.thumbnails import SIDE, Floats, Thumbnails, are_plain, distances
from cnn_mr.randomness import Draws, Purpose

TREES, LEAF = 6, 512
# A leaf is dealt into lanes. An outline's candidates are the best of the best few lanes. The best of the worst lane is
# about its fiftieth neighbour, and so says how close pictures come that are not its copies.
LANES, CANDIDATES = 16, 4
# Of an outline. Its square times a lane's length is within float32's whole numbers.
LENGTH = 700
AT_ONCE = 256
# More thumbnails are divided among reducers by their outlines, in several ways, since each way parts some copies.
A_PART, DIVISIONS = 2**19, 3

Outlines = NDArray[np.int16]
# [pair][first, second]
Pairs = NDArray[np.intp]
NO_PAIRS: Pairs = np.zeros((0, 2), np.intp)


class Limit(NamedTuple):
    """A distance is within it if it is below `always`, or below both `most` and that `share` of the neighbours'."""

    always: float
    most: float
    share: float

    def among(self, neighbours: Floats) -> Floats:
        return np.clip(self.share * neighbours, self.always, self.most)


# For the outlines of candidates, and for aligned thumbnails.
OUTLINES, ALIGNED = Limit(0.004, 0.35, 0.6), Limit(0.0015, 0.042, 0.18)
# The same where most pictures are plain. Two digits or shirts often match by chance, once they are aligned.
PLAIN_OUTLINES, PLAIN_ALIGNED = Limit(0.002, 0.1, 0.1), Limit(0.0004, 0.004, 0.025)
# A pair that is further apart after one step of aligning gets no more.
HOPELESS = 0.17


def divided(thumbnails: Thumbnails, total: int) -> Iterator[tuple[int, Rows]]:
    """Which of these, out of a `total`, go to each part. Near copies most likely meet in one of the parts."""
    if not (bits := _bits_for(total)):
        yield 0, np.arange(len(thumbnails))
        return
    outlines = _outlines(thumbnails)[:, : _waves().symmetric]
    for division in range(DIVISIONS):
        planes = Draws(0, Purpose.NEAR_COPIES, TREES + division).integers(9, outlines.shape[1] * bits)
        parts = (division << bits) + (outlines @ planes.reshape(-1, bits) > 0) @ (1 << np.arange(bits))
        yield from ((part, np.flatnonzero(parts == part)) for part in np.unique(parts).tolist())


def parts_for(total: int) -> int:
    return DIVISIONS << bits if (bits := _bits_for(total)) else 1


def _bits_for(total: int) -> int:
    return (max(total - 1, 0) // A_PART).bit_length()


def pairs_among(thumbnails: Thumbnails, sought: NDArray[np.bool_] | None = None) -> Pairs:
    """Enough pairs to connect each set of near copies. If some are `sought`, pairs without those may be missing."""
    hashes = hashes_of(thumbnails)
    shown = np.flatnonzero(hashes)
    _, firsts, which = np.unique(hashes[shown], return_index=True, return_inverse=True)
    rows, equal = shown[firsts], np.column_stack([shown[firsts[which]], shown])
    found = [equal[equal[:, 0] != equal[:, 1]]]
    if len(rows) < 2:
        return np.concatenate(found)
    with one_thread:
        outlines = _in_blocks(lambda block: _outlines(thumbnails[block]), rows)
        pairs, limits = _candidates(outlines, _in_blocks(are_plain, thumbnails)[rows])
        if sought is not None:
            pairs = pairs[np.isin(pairs, which[sought[shown]]).any(axis=1)]
        for block in np.split(pairs, range(AT_ONCE, len(pairs), AT_ONCE)):
            first, second = thumbnails[rows[block.T]]
            is_mirrored = np.prod(outlines[block, _waves().symmetric :], axis=1, dtype=int).sum(axis=1) < 0
            second[is_mirrored] = second[is_mirrored, :, ::-1]
            hopeful = distances(first, second, alignments=1) < HOPELESS
            block = block[hopeful]
            found.append(rows[block[distances(first[hopeful], second[hopeful]) < limits[block].min(axis=1)]])
    return np.concatenate(found)


def _candidates(outlines: Outlines, plain: NDArray[np.bool_]) -> tuple[Pairs, Floats]:
    """Also returns for each outline how far a copy may be from it, once they are aligned."""
    count, found = len(outlines), np.zeros(0, np.int64)
    neighbours, votes = np.zeros(count), np.zeros(count, np.int8)
    for tree in range(TREES):
        draws, codes = Draws(0, Purpose.NEAR_COPIES, tree), [found]
        for leaf in _leaves(outlines, np.arange(count), draws):
            leaf = leaf[draws.permutation(len(leaf))]
            nearest, apart = _best_of_lanes(outlines[leaf])
            is_plain = 2 * np.count_nonzero(plain[leaf]) > len(leaf)
            neighbours[leaf] += apart[:, -1] / TREES
            votes[leaf] += is_plain
            limits = (PLAIN_OUTLINES if is_plain else OUTLINES).among(apart[:, -1:])
            asking, rank = np.nonzero(apart[:, :CANDIDATES] < limits)
            first, second = leaf[asking], leaf[nearest[asking, rank]]
            codes.append(np.minimum(first, second) * count + np.maximum(first, second))
        found = np.sort(np.concatenate(codes))  # np.unique's hash table takes several times the memory.
        found = found[np.diff(found, prepend=-1) > 0]
    limits = np.where(2 * votes >= TREES, PLAIN_ALIGNED.among(neighbours), ALIGNED.among(neighbours))
    return np.column_stack(np.divmod(found, count)), limits


def _leaves(outlines: Outlines, rows: Rows, draws: Draws) -> Iterator[Rows]:
    """Halves them across the line between two of them, so leaves are small however crowded the outlines are."""
    if len(rows) <= LEAF:
        yield rows
        return
    direction = np.subtract(*_unmirrored(outlines[rows[draws.below(len(rows), 2)]]))
    along = _in_blocks(lambda block: _unmirrored(outlines[block]) @ direction, rows)
    middle = len(rows) // 2
    # With the place in the lowest bits no two are equal, so every way to partition them agrees.
    along = along.astype(np.int64) * len(rows) + np.arange(len(rows))
    is_low = along < np.partition(along, middle)[middle]
    yield from _leaves(outlines, rows[is_low], draws)
    yield from _leaves(outlines, rows[~is_low], draws)


def _best_of_lanes(outlines: Outlines) -> tuple[Rows, Floats]:
    """[outline][lane, best first]: the nearest other outline, mirrored or not, and 1 less their correlation."""
    count, length, symmetric = len(outlines), LEAF // LANES, _waves().symmetric
    own, others = outlines.astype(np.float32), np.zeros((-(-count // LANES) * LANES, outlines.shape[1]), np.float32)
    others[:count] = own * length
    scores = np.abs(others[:, symmetric:] @ own[:, symmetric:].T)
    scores += others[:, :symmetric] @ own[:, :symmetric].T
    np.fill_diagonal(scores, 0)
    # With its place in the lowest bits, the highest score also says whose it is. That is far faster than argmax.
    scores = scores.reshape(-1, LANES, count)
    scores += np.arange(len(scores), dtype=np.float32)[:, None, None]
    best = np.sort(scores.max(axis=0).T.astype(np.int32) * LANES + np.arange(LANES, dtype=np.int32))[:, ::-1]
    return best % LEAF, 1 - best // LEAF / LENGTH**2


class _Waves(NamedTuple):
    """Cosines, as [pixel][wave]. Mirroring keeps the first so many, and negates the others."""

    weights: Floats
    symmetric: int
    signs: NDArray[np.float32]


@cache
def _waves() -> _Waves:
    cosines = np.rint(32 * np.cos(np.pi * np.arange(7)[:, None] * (np.arange(SIDE) + 0.5) / SIDE))
    kept = [(down, across) for across in (0, 2, 4, 6, 1, 3, 5) for down in range(7) if 0 < down**2 + across**2 <= 40]
    # Photographs have most of their contrast in the very lowest frequencies, which tell few of them apart.
    waves = [np.outer(cosines[u], cosines[v]).ravel() * math.sqrt(math.sqrt(u * u + v * v)) / 4 for u, v in kept]
    signs = np.array([(-1) ** across for _, across in kept], np.float32)
    return _Waves(np.rint(waves).T, int(np.count_nonzero(signs > 0)), signs)


def _outlines(thumbnails: Thumbnails) -> Outlines:
    values = np.rint(thumbnails.reshape(-1, SIDE**2) @ _waves().weights / 16)
    lengths = np.maximum(np.sqrt(np.square(values).sum(axis=1, keepdims=True)), 1)
    return np.asarray(np.rint(values * (LENGTH / lengths)), np.int16)


def _unmirrored(outlines: Outlines) -> NDArray[np.float32]:
    values = outlines.astype(np.float32)
    return np.asarray(np.maximum(values, values * _waves().signs))


def hashes_of(thumbnails: Thumbnails) -> NDArray[np.uint64]:
    """0 for a blank one."""
    words = np.ascontiguousarray(thumbnails).reshape(-1, SIDE**2).view("<u4")
    factors = (Draws(0, Purpose.NEAR_COPIES).uniform(1, words.shape[1]) * 2**62).astype(np.int64).view(np.uint64)
    return _in_blocks(lambda block: block @ (factors | np.uint64(1)), words)


def _in_blocks(function: Callable[[NDArray[Any]], NDArray[Any]], items: NDArray[Any]) -> NDArray[Any]:
    """To bound the memory that the function needs."""
    return np.concatenate([function(items[start : start + 4096]) for start in range(0, len(items) or 1, 4096)])
