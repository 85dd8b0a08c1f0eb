"""Gathers pairs of copies into sets, and tells sets of copies from crowds of pictures that merely look alike."""

import re
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.labels import Targets
from cnn_mr.datasets.near_copies import Pairs
from cnn_mr.datasets.source import DEFAULT_KIND, Labels, Rows

# No set of so few different pictures is a crowd by itself. A larger one is, if it has that share of all.
FEW, OF_ALL = 8, 1 / 5
# A smaller share of all will do where that share of its pairs disagree. Then thumbnails miss what the labels are about.
OF_ALL_IF_MIXED, MIXED = 1 / 20, 1 / 10
# A set with that share of a class is what the class looks like. Other labels count as classes if there are so few.
OF_A_CLASS, FEW_LABELS = 2 / 5, 20
# Only a picture's closest copies are paired with it, so it takes a few steps to reach the rest.
STEPS = 4

Mask = NDArray[np.bool_]


class CopySets(NamedTuple):
    """For each row, the first with the same pixels, and the first of its set of exact and near copies.

    Those that are `crowded` look like too many others for any to count as a near copy.
    `pairs` are the near copies that have the same label. Only those flatter a model that was trained on one of them.
    """

    originals: Rows
    firsts: Rows
    crowded: Mask
    pairs: Pairs

    @classmethod
    def of(cls, originals: Rows, near: Pairs, targets: Targets) -> "CopySets":
        exact, labels = _with_originals(originals), targets.numbers
        firsts = connected(len(originals), np.concatenate([exact, near]))
        agree = labels[near[:, 0]] == labels[near[:, 1]]
        differ = originals[near[:, 0]] != originals[near[:, 1]]
        is_original = originals == np.arange(len(originals))
        crowded = np.isin(firsts, _too_large(firsts[is_original], firsts[near[differ, 0]], agree[differ]))
        if targets.kind == DEFAULT_KIND or len(targets.distinct) <= FEW_LABELS:
            crowded |= np.isin(firsts, _whole_classes(firsts[is_original], labels[is_original]))
        return cls(originals, np.where(crowded, originals, firsts), crowded, near[agree & ~crowded[near[:, 0]]])

    def copies_of(self, rows: Rows) -> Mask:
        """Those rows and their copies. The far end of a chain, such as a video's frames, is not among them."""
        start = np.zeros(len(self.originals), bool)
        start[rows] = True
        return reached(start, np.concatenate([_with_originals(self.originals), self.pairs]))

    def are_named_as_copies(self, names: NDArray[Any]) -> Mask:
        """Near copies whose name is that of another in their set, with words before or after it: `rose_flipped.jpg`."""
        rows = np.flatnonzero(np.isin(self.firsts, self.firsts[self.firsts != self.originals])).tolist()
        words = {row: tuple(re.findall(r"[^\W_]+", PurePosixPath(names[row] or "").stem)) for row in rows}
        members, found = {(self.firsts[row], words[row]) for row in rows}, np.zeros(len(names), bool)
        for row, own in words.items():
            shorter = (part for cut in range(1, len(own)) for part in (own[:cut], own[cut:]))
            found[row] = any((self.firsts[row], part) in members for part in shorter)
        return found


def connected(count: int, pairs: Pairs) -> Rows:
    """For each row, the first that the pairs connect it with."""
    firsts = np.arange(count)
    while len(ends := firsts[pairs[firsts[pairs[:, 0]] != firsts[pairs[:, 1]]]]):
        np.minimum.at(firsts, ends.max(axis=1), ends.min(axis=1))
        while not np.array_equal(firsts, further := firsts[firsts]):
            firsts = further
    return firsts


def reached(start: Mask, pairs: Pairs) -> Mask:
    found = start.copy()
    for _ in range(STEPS):
        found[pairs[found[pairs].any(axis=1)]] = True
    return found


def _with_originals(originals: Rows) -> Pairs:
    copies = np.flatnonzero(originals != np.arange(len(originals)))
    return np.column_stack([originals[copies], copies])


def _too_large(sets: Rows, sets_of_pairs: Rows, agree: Mask) -> Rows:
    """`sets` are those of the different pictures."""
    sizes = np.bincount(sets)
    pairs, disagreeing = (np.bincount(of, minlength=len(sizes)) for of in (sets_of_pairs, sets_of_pairs[~agree]))
    most = np.where(disagreeing > MIXED * pairs, OF_ALL_IF_MIXED, OF_ALL) * len(sets)
    return np.flatnonzero(sizes > np.maximum(FEW, most))


def _whole_classes(sets: Rows, labels: Labels) -> Rows:
    """Small sets count only if most of the source is like that. Else they are the copies of a rare class's picture."""
    class_sizes = np.bincount(labels)
    cells, counts = np.unique(sets * len(class_sizes) + labels, return_counts=True)
    sets_of_cells, classes = np.divmod(cells, len(class_sizes))
    is_large = counts > np.maximum(FEW, OF_A_CLASS * class_sizes[classes])
    is_most = counts > np.maximum(1, class_sizes[classes] / 2)
    is_the_rule = counts[is_most].sum() > max(FEW, len(sets)) / 2
    return np.asarray(sets_of_cells[is_large | (is_most & is_the_rule)])
