"""What is known of a source's decoded samples. Sources come in order but shards are shuffled, so they wait in files."""

import logging
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.bands import BandCounts
from cnn_mr.datasets.copy_sets import CopySets
from cnn_mr.datasets.identities import DIGEST, Identities, digest_of, identities_of, keys_of
from cnn_mr.datasets.labels import sort_key
from cnn_mr.datasets.levels import Levels
from cnn_mr.datasets.manifest import SPLITS, Inputs
from cnn_mr.datasets.near_copies import NO_PAIRS, Pairs
from cnn_mr.datasets.photographs import are_large, usual_shape
from cnn_mr.datasets.pixels import converted, has_alpha, naming
from cnn_mr.datasets.ranges import BAND, NO_SUMMARY, SAMPLE, measured, summary_of
from cnn_mr.datasets.resizing import USUAL_CROP, Resizing, usual_normalisation
from cnn_mr.datasets.samples import Array, Pictures, Samples
from cnn_mr.datasets.scaling import chosen_bands, digests_of, in_bytes
from cnn_mr.datasets.signatures import Signatures
from cnn_mr.datasets.source import MAX_IMAGE_VALUES, Rows, Selection
from cnn_mr.datasets.spooling import Copies, Decoding, NearCopies, Scattered, Spooled, is_too_large
from cnn_mr.datasets.thumbnails import BLANK, NO_THUMBNAILS, Thumbnails, thumbnails_of
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage import Location
from cnn_mr.storage.extents import ExtentWriter

log = logging.getLogger(__name__)

LARGE_PIXELS = 512 * 512
DARK = 24

# Decodes the pictures, and hands over each stretch in turn, with its first picture's number. It finds the copies among
# those and the digests and thumbnails that it is given, which are numbered on from them.
Decoder = Callable[[Pictures, NDArray[Any], Thumbnails, Callable[[int, Spooled], None]], Iterable[Copies | NearCopies]]
# The task's `misfit`.
Misfit = Callable[[Any, int], str | None]


class MixedSizes(Error):
    pass


class Spool:
    """`samples` lacks those that were `skipped`. `copies` says which of its rows are copies of each other.

    `given_rows` are its rows' numbers in the table that it was given.
    Pictures of more than 8 bits may only have been `measured`. If any were, all must be decoded again, with a range.
    """

    def __init__(self, samples: Samples, how: Decoding, misfit: Misfit, folder: Location, decode: Decoder) -> None:
        self._how, self._misfit, self.holds = how, misfit, how.holds
        self._first_with: dict[Shape, str] = {}
        self.bands = BandCounts()
        self.skipped: list[tuple[str, str]] = []

        # The decoder numbers the pictures as they lie, and then the arrays.
        given_rows = np.lexsort((samples.splits, ~samples.pictures.are_encoded))
        self.samples = samples = samples[given_rows]
        self._is_kept = np.ones(len(samples), bool)
        self._stretches: list[Spooled] = []
        digests = bytearray()
        arrays = [self._spool_array(*array, folder, digests) for array in samples.pictures.arrays()]
        encoded, known = samples.pictures[samples.pictures.are_encoded], np.frombuffer(digests, DIGEST)
        originals, pairs = np.arange(len(samples)), [NO_PAIRS]
        thumbnails = np.concatenate([NO_THUMBNAILS, *(array.thumbnails for array in arrays)])
        for found in decode(encoded, known, thumbnails, self._take):
            if isinstance(found, Copies):
                originals[found.numbers] = found.originals
            else:
                pairs.append(found.pairs)
        self._stretches += arrays
        self.measured = sum(int(np.count_nonzero(stretch.summary[:, BAND] == 0)) for stretch in self._stretches)
        if not self.measured:
            self._warn()

        self._order = np.concatenate([self._rows_in_order(split) for split in SPLITS])
        self.samples, self.given_rows = samples[self._order], given_rows[self._order]
        self.rows = {split: np.flatnonzero(self.samples.are_in(split)) for split in samples.split_names}
        if not len(self.rows["train"]):
            raise Error("every training picture is broken, starting with {}, which {}.".format(*self.skipped[0]))
        _, firsts, which = np.unique(originals[self._order], return_index=True, return_inverse=True)
        rows = np.full(len(samples), -1)
        rows[self._order] = np.arange(len(self._order))
        near = rows[np.concatenate(pairs)]
        self.copies = self._copy_sets(firsts[which], near[(near >= 0).all(axis=1)])
        self.has_groups = bool(samples.groups[samples.identities == 0].any())

    def _copy_sets(self, originals: Rows, near: Pairs) -> CopySets:
        return CopySets.of(originals, near, self.samples.targets)

    @cached_property
    def first_tiles(self) -> Rows:
        """For each row, the first that is of the same picture."""
        return np.arange(len(self.samples))

    def part(self, rows: Rows, split: str) -> bool:
        """Gives each tile of these pictures a key of its own, since the `split` would get none. False if it cannot."""
        return False

    @cached_property
    def identities(self) -> Identities:
        given, stored = self._column(stretch.identities for stretch in self._stretches).T
        kept, groups = self.samples.identities, self.samples.groups
        given = np.where(kept != 0, kept, given)
        # A data set has keys in the place of groups.
        are_keys = (kept != 0) & bool(self.samples.prepared)
        # A set's key is its least identity. A copy that was plainly added later leaves its original where it was.
        ranked = np.where(self.copies.are_named_as_copies(self.samples.names), ~np.uint64(0), given)
        return np.column_stack([given, stored, keys_of(ranked, self.copies.firsts, groups, are_keys)])

    def signatures(self, rows: Rows) -> Signatures:
        return Signatures.of(self.thumbnails(rows), self.samples.targets[rows], self.copies, rows)

    def thumbnails(self, rows: Rows) -> Thumbnails:
        numbers, thumbnails, start = self._order[rows], np.repeat(BLANK, len(rows), axis=0), 0
        for stretch in self._stretches:
            within = np.flatnonzero((start <= numbers) & (numbers < start + len(stretch.sizes)))
            thumbnails[within] = stretch.thumbnails[numbers[within] - start]
            start += len(stretch.sizes)
        return thumbnails

    def inputs(self) -> Inputs:
        """The classes are left to the task. The mean and deviation of pixels are open until the shards are written."""
        shapes, target = self._column(stretch.shapes for stretch in self._stretches), self._how.target
        channels = int(shapes[:, 0].max())
        inputs = Inputs(
            kind=self.samples.targets.kind,
            shape=Shape(channels, *shapes[0, 1:].tolist()),
            mean=(),
            deviation=(),
            classes=(),
            levels=prepared.inputs.levels if (prepared := self.samples.prepared) else target.levels,
            label_type=self.samples.targets.label_type,
        )
        if self.holds == "pixels":
            return inputs
        sides = shapes[self.rows["train"], 1:]
        shape = usual_shape(target.channels or channels, sides)
        mean, deviation = usual_normalisation(shape.channels)
        # Small pictures, such as characters, have no margin to spare, and are stretched.
        resizing = Resizing(crop=USUAL_CROP if are_large(sides) else None)
        return inputs.changed(shape=shape, mean=mean, deviation=deviation, resizing=resizing)

    def aspect(self, rows: Rows) -> float:
        """Their median width over height."""
        _, heights, widths = self._column(stretch.shapes for stretch in self._stretches)[rows].T
        return float(f"{np.median(widths / heights):.3g}")

    def range_of(self, rows: Rows, origin: str) -> Levels:
        """It stays open if all of these have 8 bits."""
        is_wanted, parts, start = np.zeros(len(self._is_kept), bool), [], 0
        is_wanted[self._order[rows]] = True
        for stretch in self._stretches:
            parts.append(stretch.summary[is_wanted[start + stretch.summary[:, SAMPLE].astype(int)]])
            start += len(stretch.sizes)
        summary, levels = np.concatenate(parts), self._how.target.levels
        return measured(summary, origin).over(levels) if len(summary) else levels

    def images(self, rows: Rows) -> Scattered:
        files, starts, sizes = (column[rows] for column in self._extents)
        return Scattered([stretch.place for stretch in self._stretches], files, starts, sizes)

    @cached_property
    def _extents(self) -> list[NDArray[Any]]:
        """Each row's file, start and size."""
        sizes = [stretch.sizes for stretch in self._stretches]
        files = (np.full(len(column), file, np.int32) for file, column in enumerate(sizes))
        starts = (np.cumsum(column, dtype=np.int64) - column for column in sizes)
        return list(map(self._column, (files, starts, sizes)))

    def _column(self, by_stretch: Iterable[NDArray[Any]]) -> NDArray[Any]:
        return np.asarray(np.concatenate(list(by_stretch))[self._order])

    def _rows_in_order(self, split: str) -> Rows:
        """Pictures go by label, name and place, so that a folder, its archive and its list give one data set."""
        samples, rows = self.samples, np.flatnonzero(self.samples.are_in(split) & self._is_kept)
        if not samples.pictures.are_encoded[rows].any():
            return rows
        by_place = rows.tolist()
        if len(set(samples.names[rows])) < len(rows):
            by_place.sort(key=samples.pictures.shown)
        rows = np.array(sorted(by_place, key=samples.names.__getitem__), np.intp)
        targets = samples.targets[rows]
        return rows[np.argsort(targets.ranks(list(map(sort_key, targets.distinct))), kind="stable")]

    def _spool_array(self, array: Array, rows: Selection, folder: Location, digests: bytearray) -> Spooled:
        """It adds to the `digests`."""
        target, targets = self._how.target, self.samples.targets[rows]
        for label in targets.distinct:
            if problem := self._misfit(label, target.size[1] if target.size else array.shape.width):
                raise Error(f"the image of `{label}` in {array.origin} {problem}.\nPass a wider --size.")
        given, stored, summaries, brightest = bytearray(), bytearray(), [NO_SUMMARY], 0
        levels, thumbnails = target.levels, list[Thumbnails]()
        with ExtentWriter(folder, "spool") as writer, naming(array.origin):
            for block in (chosen_bands(values, levels) for values in array.blocks()):
                is_deep, first = block.dtype != np.uint8, len(stored) // DIGEST.itemsize
                if (
                    is_deep
                    or target.size not in (None, block.shape[2:])
                    or target.channels not in (None, len(block[0]))
                ):
                    given += (known := digests_of(block, levels))
                if is_deep and self._how.measures:
                    shape, summary = Shape(len(block[0]), *(target.size or block.shape[2:])), summary_of(block)
                    summary[:, SAMPLE] += first
                    summaries.append(summary)
                    stored += known
                    thumbnails.append(np.repeat(BLANK, len(block), axis=0))
                    continue
                thumbnails.append(thumbnails_of(pixels := in_bytes(block, levels)))
                brightest = max(brightest, int(pixels.max())) if is_deep else 0
                if not (first or target.channels) and target.size not in (None, block.shape[2:]):
                    target = target._replace(channels=len(block[0]) - all(map(has_alpha, pixels)))
                for images in map(np.ascontiguousarray, converted([pixels], target, array.origin)):
                    self._check(shape := Shape(*images.shape[1:]), array.origin)
                    self.bands.add(shape.channels, len(images), lambda: array.origin)
                    writer.add(images)
                    stored += b"".join(map(digest_of, images))
        digests += stored
        identities, count = (
            np.column_stack([identities_of(given or stored), identities_of(stored)]),
            len(targets.numbers),
        )
        sizes, shapes = np.full(count, shape.size, np.int32), np.tile(np.array(shape, np.int32), (count, 1))
        small, summary = np.concatenate(thumbnails), np.concatenate(summaries)
        return Spooled(writer.place, sizes, shapes, identities, small, (), brightest, summary)

    def _take(self, start: int, spooled: Spooled) -> None:
        faults, shown = dict(spooled.faults), self.samples.pictures.shown
        for row, shape in enumerate(map(Shape._make, spooled.shapes.tolist()), start):
            cause, remedy = faults.get(row - start), "Fix or remove it, or pass"
            if not cause and self.holds == "pixels":
                cause, remedy = self._misfit(self.samples.targets.at(row), shape.width), "Pass a wider --size, or"
                if shape not in self._first_with and (not cause or is_too_large(shape)):
                    self._check(shape, shown(row))
            if not cause:
                self.bands.add(shape.channels, 1, partial(shown, row))
            if cause and not self._how.skip_bad:
                raise Error(f"{shown(row)} {cause}.\n{remedy} --skip-bad to leave such files out.")
            if cause:
                self.skipped.append((shown(row), cause))
                self._is_kept[row] = False
        self._stretches.append(spooled)
        self.bands.transparent += spooled.transparent

    def _warn(self) -> None:
        if self.holds != "pixels":
            return
        if 0 < (brightest := max(stretch.brightest for stretch in self._stretches)) < DARK:
            log.warning("The brightest pixel of the pictures is %d of 255. Are they meant to be so dark?", brightest)
        shape = next(iter(self._first_with), None)
        if shape and shape.height * shape.width > LARGE_PIXELS and not self._how.target.size:
            log.warning("Images of %d×%d are slow to train on. Consider --size 128.", shape.height, shape.width)

    def _check(self, shape: Shape, origin: str) -> None:
        """Pixels must all have one shape."""
        if not self._first_with:
            _check_size(origin, shape, asked=bool(self._how.target.size))
        self._first_with.setdefault(shape, origin)
        expected, other = next(iter(self._first_with.items()))
        if shape[1:] != expected[1:]:
            raise MixedSizes(
                f"{origin} is {shape.height}×{shape.width}, but {other} is {expected.height}×{expected.width}.\n"
                "Pass --size, such as --size 64, to bring all images to one size."
            )


def _check_size(origin: object, shape: Shape, asked: bool) -> None:
    if is_too_large(shape) and not asked:
        raise Error(
            f"{origin} is {shape.height}×{shape.width}, past the limit of {MAX_IMAGE_VALUES // 3:,} pixels for a "
            "network's input.\nPass --size, such as --size 128."
        )
