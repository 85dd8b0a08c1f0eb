"""Decides which split and which shard each sample goes to."""

import math

import numpy as np

from cnn_mr.datasets.copy_sets import CopySets
from cnn_mr.datasets.identities import KEY, Identities
from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.manifest import SPLITS, Inputs, Splitting
from cnn_mr.datasets.source import Labels, Rows
from cnn_mr.datasets.spool import Spool
from cnn_mr.errors import Error
from cnn_mr.randomness import Draws, Purpose

# The shares that validate, of up to SMALL samples and of LARGE or more.
SMALL, LARGE = 750, 7500
SMALL_VALIDATION, DEFAULT_VALIDATION = 0.2, 0.05
MAX_SHARDS = 10_000


def default_shards(samples: int, large: bool) -> int:
    """Averaging costs accuracy once a shard is too small for a few hundred steps, or in fine-tuning for a few dozen.

    A `large` image is a hundred times the work of a small one, so no task gets more than some minutes' worth of them.
    """
    if not large:
        return min(32, math.ceil(samples / 7500))
    return max(min(32, math.ceil(samples / 750)), math.ceil(samples / 10_000))


def shards_for(samples: int, inputs: Inputs) -> int:
    """A tile is as much work as a photograph, however small it is."""
    return default_shards(samples, inputs.is_large or inputs.kind == MASKS)


def default_validation(samples: int) -> float:
    """A few dozen images say little. The share falls slowly, so that few of them move to training as a source grows."""
    way = math.log(min(max(samples, SMALL), LARGE) / SMALL, LARGE / SMALL)
    return round(SMALL_VALIDATION + (DEFAULT_VALIDATION - SMALL_VALIDATION) * way, 3)


def assign(spool: Spool, strata: Labels, splitting: Splitting) -> dict[str, Rows]:
    """The source's own splits, with a test split cut from the training samples and validation cut anew, if asked."""
    own = own_splits(spool, splitting)
    rows, validation = without_shared(own, spool.copies, strata), splitting.validation
    if "validation" in own and not len(rows["validation"]):
        validation = "auto"
    for split, given, purpose in (
        ("test", splitting.holdout, Purpose.TEST_SPLIT),
        ("validation", validation, Purpose.VALIDATION_SPLIT),
    ):
        if fraction := default_validation(len(rows["train"])) if given == "auto" else given:
            draws = Draws(splitting.seed, purpose)
            kept, held = hold_out(rows["train"], strata, spool.identities[:, KEY], fraction, draws)
            if not len(held) and spool.part(kept, split):
                kept, held = hold_out(kept, strata, spool.identities[:, KEY], fraction, draws)
            rows["train"], rows[split] = kept, held
    return {split: rows[split] for split in SPLITS if len(rows.get(split, ()))}


def own_splits(spool: Spool, splitting: Splitting) -> dict[str, Rows]:
    rows = dict(spool.rows)
    if splitting.validation is not None and "validation" in rows:
        rows["train"] = np.concatenate([rows["train"], rows.pop("validation")])
    return rows


def without_shared(rows: dict[str, Rows], copies: CopySets, strata: Labels) -> dict[str, Rows]:
    """Training loses its copies of validation and test samples, and validation its copies of test samples.

    A stratum that would have nothing left to train on keeps its samples, and validation loses their copies instead.
    """
    train, validation, test = (rows.get(split, np.zeros(0, np.intp)) for split in SPLITS)
    is_shared = copies.copies_of(np.concatenate([validation, test]))[train]
    is_needed = ~np.isin(strata[train], strata[train[~is_shared]])
    validation = validation[~copies.copies_of(np.concatenate([train[is_needed], test]))[validation]]
    return {"train": train[is_needed | ~is_shared], "validation": validation, "test": test}


def hold_out(rows: Rows, strata: Labels, keys: Identities, fraction: float, draws: Draws) -> tuple[Rows, Rows]:
    """Split `rows` into (kept, held). Each key draws its own lot, so no other sample changes where it goes.

    Only two rules look further: a stratum's highest lot is kept, and if no lot is low enough, the lowest is held.
    """
    lots = draws.by_key(keys[rows])
    np.maximum.at(highest := np.zeros(strata.max() + 1), strata[rows], lots)
    may_go = ~np.isin(lots, highest)
    held = may_go & (lots < fraction)
    if may_go.any() and not held.any():
        held = lots == lots[may_go].min()
    return rows[~held], rows[held]


def deal(rows: dict[str, Rows], shards: int, seed: int) -> dict[str, list[Rows]]:
    """Shuffle each split's rows into `shards` parts whose sizes differ by at most one."""
    if shards > len(rows["train"]):
        raise Error(f"{len(rows['train']):,} training samples cannot fill {shards:,} shards.\nUse fewer shards.")
    draws = {split: Draws(seed, Purpose.SHARDING, SPLITS.index(split)) for split in rows}
    return {split: np.array_split(rows[split][draws[split].permutation(len(rows[split]))], shards) for split in rows}
