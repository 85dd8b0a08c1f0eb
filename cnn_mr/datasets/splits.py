"""Decides which split and which shard each sample goes to."""

import math

import numpy as np

from cnn_mr.datasets.manifest import SPLITS, Splitting
from cnn_mr.datasets.source import Labels, Rows
from cnn_mr.datasets.spool import Spool
from cnn_mr.randomness import Draws, Purpose

DEFAULT_VALIDATION = 0.05
MAX_SHARDS = 10_000


def default_shards(samples: int, large: bool) -> int:
    """Averaging costs accuracy once a shard is too small for a few hundred steps, or in fine-tuning for a few dozen.

    A `large` image is a hundred times the work of a small one, so no task gets more than some minutes' worth of them.
    """
    if not large:
        return min(32, math.ceil(samples / 7500))
    return max(min(32, math.ceil(samples / 750)), math.ceil(samples / 10_000))


def assign(spool: Spool, strata: Labels, splitting: Splitting) -> dict[str, Rows]:
    """The source's own splits, with a test split cut from the training samples and validation cut anew, if asked."""
    seed, holdout, validation = splitting.seed, splitting.holdout, splitting.validation
    rows = dict(spool.rows)
    if validation is not None and "validation" in rows:
        rows["train"] = np.concatenate([rows["train"], rows.pop("validation")])
    for split, fraction, purpose in (
        ("test", holdout, Purpose.TEST_SPLIT),
        ("validation", validation, Purpose.VALIDATION_SPLIT),
    ):
        if fraction:
            rows["train"], rows[split] = hold_out(rows["train"], strata, spool.groups, fraction, Draws(seed, purpose))
    return {split: rows[split] for split in SPLITS if len(rows.get(split, ()))}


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


def deal(rows: Rows, shards: int, seed: int, split: int) -> list[Rows]:
    """Shuffle `rows` into `shards` parts whose sizes differ by at most one."""
    return np.array_split(rows[Draws(seed, Purpose.SHARDING, split).permutation(len(rows))], shards)
