"""A spool of tiles. Copies, identities and splits go by their whole pictures, so blank tiles connect nothing."""

import logging
from functools import cached_property
from typing import Any

import numpy as np

from cnn_mr.datasets.copy_sets import CopySets, Mask
from cnn_mr.datasets.identities import GIVEN, KEY, STORED, Identities, keys_of, of_tiles
from cnn_mr.datasets.manifest import NO_LABEL, Inputs
from cnn_mr.datasets.masks.tiling import Tiling
from cnn_mr.datasets.near_copies import NO_PAIRS, Pairs, pairs_among
from cnn_mr.datasets.source import Labels, Rows
from cnn_mr.datasets.spool import Spool
from cnn_mr.datasets.spooling import Scattered
from cnn_mr.datasets.thumbnails import Thumbnails
from cnn_mr.graph.tensors import Shape

log = logging.getLogger(__name__)

# A training crop's longest side, and what its sides are multiples of.
CROP, STRIDE = 256, 32


class TileSpool(Spool):
    def __init__(self, tiling: Tiling, *arguments: Any) -> None:
        self._tiling = tiling
        super().__init__(*arguments)
        self.skipped = list(dict.fromkeys([*tiling.skipped, *self.skipped]))

    @cached_property
    def _hashes(self) -> tuple[Identities, Identities]:
        """Each tile's identities as given and as stored, and its picture's identity."""
        hashes = self._column(stretch.identities for stretch in self._stretches)
        wholes, kept = self._tiling.wholes[self.given_rows], self.samples.identities
        parts = of_tiles(wholes, self._tiling.numbers[self.given_rows])
        hashes[:, GIVEN] = np.where(kept != 0, kept, np.where(wholes != 0, parts, hashes[:, GIVEN]))
        wholes = np.where(wholes != 0, wholes, hashes[:, GIVEN])
        hashes[:, STORED] = np.where(wholes != hashes[:, GIVEN], hashes[:, GIVEN], hashes[:, STORED])
        return hashes, wholes

    @cached_property
    def _are_parts(self) -> Mask:
        """Whether each is one of several."""
        hashes, wholes = self._hashes
        return np.asarray(wholes != hashes[:, GIVEN])

    @cached_property
    def first_tiles(self) -> Rows:
        """A data set tells its pictures apart only by their identities."""
        pictures = self._tiling.pictures[self.given_rows].astype(np.uint64)
        return _firsts(np.where(self._are_parts & (self.samples.identities != 0), self._hashes[1], pictures))

    def thumbnails(self, rows: Rows) -> Thumbnails:
        thumbnails, parts = super().thumbnails(rows), self._are_parts[rows]
        thumbnails[parts] = self._tiling.thumbnails[self.given_rows[rows[parts]]]
        return thumbnails

    def _copy_sets(self, originals: Rows, near: Pairs) -> CopySets:
        (hashes, wholes), are_parts = self._hashes, self._are_parts
        firsts, pictures = np.unique(self.first_tiles, return_inverse=True)
        near = pictures[near[~are_parts[near].any(axis=1)]]
        if are_parts.any() and self._how.finds_near_copies:
            near = np.concatenate([near, pairs_among(self.thumbnails(firsts), sought=are_parts[firsts])])
        same = _firsts(np.where(are_parts, wholes, hashes[:, STORED])[firsts])
        sets = CopySets.of(same, near, self.samples.targets[firsts])
        # A data set may have parted a picture's tiles, and they are not to be taken for copies of each other.
        tiles = np.column_stack([np.arange(len(pictures)), self.first_tiles])
        is_linked = np.isin(pictures, sets.pairs) & are_parts & (self.samples.identities == 0)
        pairs = np.concatenate([NO_PAIRS, firsts[sets.pairs], tiles[is_linked]])
        return CopySets(_firsts(hashes[:, STORED]), firsts[sets.firsts][pictures], sets.crowded[pictures], pairs)

    @cached_property
    def identities(self) -> Identities:
        (hashes, wholes), samples = self._hashes, self.samples
        are_keys = (samples.identities != 0) & bool(samples.prepared)
        rows = np.arange(len(wholes))
        # A source may have cut its scenes itself, and have them as its groups.
        is_blank = ~self._are_parts & (samples.groups != 0) & ~self.thumbnails(rows).any(axis=(1, 2))
        sets = np.where(is_blank | (are_keys & self._are_parts), rows, self.copies.firsts)
        ranked = np.where(self._are_named_as_copies(), ~np.uint64(0), wholes)
        return np.column_stack([hashes, keys_of(ranked, sets, samples.groups, are_keys)])

    def _are_named_as_copies(self) -> Mask:
        return self.copies._replace(originals=self.first_tiles).are_named_as_copies(self.samples.names)

    def part(self, rows: Rows, split: str) -> bool:
        parts = rows[self._are_parts[rows]]
        if self.has_groups or not len(parts):
            return False
        self.identities[parts, KEY] = self.identities[parts, GIVEN] | np.uint64(2**63)
        if not self.measured:
            log.info(
                "Too few pictures for a %s split, so it takes some of their tiles. That flatters the score.", split
            )
        return True

    def inputs(self) -> Inputs:
        sides = self._column(stretch.shapes for stretch in self._stretches)[self.rows["train"], 1:]
        height, width = np.minimum(CROP, np.ceil(np.median(sides, axis=0) / STRIDE) * STRIDE).astype(int).tolist()
        inputs, classes = super().inputs(), self._tiling.classes
        return inputs.changed(
            shape=Shape(inputs.shape.channels, height, width),
            resizing=None,
            mask_values=classes.mask_values,
            ignored_values=classes.ignored_values,
            ignored_names=classes.ignored_names,
        )

    def images(self, rows: Rows) -> Scattered:
        masks = [self._tiling.masks[row] for row in self.given_rows[rows].tolist()]
        return super().images(rows)._replace(masks=(Scattered.of(masks), self._hashes[1][rows]))


def strata_of(classes: Labels, may_train: Mask) -> Labels:
    """Each class gets one in which all tiles show it, so a split that keeps a tile of each stratum keeps each class.

    `classes` has a row for each tile.
    """
    shown = ((classes == number).any(axis=1) & may_train for number in np.unique(classes[classes != NO_LABEL]))
    strata = np.zeros(len(classes), np.int32)
    for has in sorted(shown, key=np.count_nonzero):
        if has.any() and not np.setdiff1d(strata[has], strata[~has]).any():
            strata[has & (strata == strata[has].min())] = strata.max() + 1
    return strata


def _firsts(keys: Identities) -> Rows:
    """For each row, the first with its key."""
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(firsts[which])
