"""How format 1 chose its splits. With it `prepare` makes such a data set again, to compare or to mend it."""

import math

import numpy as np

from cnn_mr.datasets.source import Labels, Rows
from cnn_mr.randomness import Draws


def hold_out(rows: Rows, labels: Labels, groups: Rows, fraction: float, draws: Draws) -> tuple[Rows, Rows]:
    """Split `rows` into (kept, held), holding `fraction` of each class but never all of one. Copies stay together."""
    rows = rows[draws.permutation(len(rows))]
    rows = rows[np.argsort(labels[rows], kind="stable")]
    _, leaders, group, sizes = np.unique(groups[rows], return_index=True, return_inverse=True, return_counts=True)
    held, seen, taken, current = np.zeros(len(leaders), bool), 0, 0, None
    order = np.argsort(leaders)
    # Taking evenly spaced samples carries each class's rounding over to the next, so small classes count too.
    for number, label, size in zip(
        order.tolist(), labels[rows[leaders[order]]].tolist(), sizes[order].tolist(), strict=True
    ):
        if label != current:  # But what a large set of copies took is not made up for by another class.
            current, taken = label, math.floor(seen * fraction + 0.5)
        seen += size
        if 2 * (math.floor(seen * fraction + 0.5) - taken) >= size:
            held[number], taken = True, taken + size
    firsts = np.unique(labels[rows], return_index=True)[1]
    held[group[firsts[np.logical_and.reduceat(held[group], firsts)]]] = False
    return rows[~held[group]], rows[held[group]]
