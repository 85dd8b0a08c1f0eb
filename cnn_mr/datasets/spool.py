"""What is known of a source's decoded samples. Sources come in order but shards are shuffled, so they wait in files."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.identities import DIGEST, GIVEN, KEY, Identities, digest_of, identities_of, keys_of
from cnn_mr.datasets.manifest import SPLITS, Holding, Inputs
from cnn_mr.datasets.photographs import are_large, usual_shape
from cnn_mr.datasets.pixels import Target, converted, warn_if_dark, warn_if_few_bits
from cnn_mr.datasets.resizing import USUAL_CROP, Resizing, usual_normalisation
from cnn_mr.datasets.source import MAX_IMAGE_VALUES, Images, Labels, Rows, Samples, Source, first_of, natural_order
from cnn_mr.datasets.spooling import Scattered, Spooled, is_too_large
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage import Location
from cnn_mr.storage.extents import Pile

log = logging.getLogger(__name__)

LARGE_PIXELS = 512 * 512


class LabelRules(Protocol):
    """What the task allows."""

    @property
    def max_labels(self) -> float: ...

    def misfit(self, label: str, width: int) -> str | None: ...


class Decoding(NamedTuple):
    """How pictures are to be decoded."""

    target: Target
    holds: Holding
    skip_bad: bool


class Decoder(Protocol):
    @property
    def folder(self) -> Location: ...

    def spool(
        self, paths: Sequence[str], how: Decoding, digests: NDArray[Any], take: Callable[[int, Spooled], None]
    ) -> Rows:
        """`take` gets each stretch in turn, with its first picture's number. The `digests` are numbered on from those.

        Returns, for each of both, the lowest number that has the same pixels.
        """


class MixedSizes(Error):
    pass


class Spool:
    """A row is a sample's number, not counting those skipped. `originals` gives each the first with its pixels.

    Each different label counts as a class here, even if it is a text.
    """

    def __init__(self, source: Source, how: Decoding, decoder: Decoder, rules: LabelRules) -> None:
        self._how, self._rules, self.holds = how, rules, how.holds
        self._first: tuple[str, Shape] | None = None
        self._numbers: dict[str, int] = {}
        self._stretches: list[tuple[int, Spooled]] = []
        self._brightest, self._deepest, self._left_out = 0, 0, list[int]()
        self.skipped: list[tuple[Path, str]] = []

        # Samples are numbered as the decoder does it: the pictures as they lie, and then the arrays.
        pictures = {split: own for split in SPLITS if isinstance(own := source.get(split), list)}
        arrays = {split: own for split in SPLITS if isinstance(own := source.get(split), Samples)}
        self._pictures, self._arrays = [picture for own in pictures.values() for picture in own], list(arrays.values())
        self._array_starts = np.cumsum([len(self._pictures), *(len(own.labels) for own in self._arrays)]).tolist()
        for own in pictures.values():
            if len(classes := {picture.label for picture in own}) > rules.max_labels:
                raise self._too_many(str(own[0].path.parent.parent), len(classes))
        array_labels = [self._numbered(own.classes, own.labels, own.origin) for own in self._arrays]
        digests = np.frombuffer(self._spool_arrays(decoder.folder), DIGEST)
        originals = decoder.spool([picture.file for picture in self._pictures], how, digests, self._take)
        if self._deepest and not how.target.bits:
            warn_if_few_bits("the pictures", self._deepest)
        elif self.holds == "pixels":
            warn_if_dark("the pictures", self._brightest)

        counts = {split: len(own) for split, own in pictures.items()} | {
            s: len(own.labels) for s, own in arrays.items()
        }
        ends = dict(zip(counts, np.cumsum(list(counts.values())).tolist(), strict=True))
        kept = {s: np.setdiff1d(np.arange(ends[s] - counts[s], ends[s]), self._left_out) for s in SPLITS if s in counts}
        for split in pictures:  # So that a folder, its archive and its list give one data set.
            kept[split] = np.array(sorted(kept[split].tolist(), key=self._pictures.__getitem__), np.intp)
        if not len(kept["train"]):
            raise Error("every training picture is broken, starting with {}, which {}.".format(*self.skipped[0]))
        self._samples: Rows = np.concatenate(list(kept.values()))
        rows = np.split(np.arange(len(self._samples)), np.cumsum([len(own) for own in kept.values()])[:-1])
        self.rows: dict[str, Rows] = dict(zip(kept, rows, strict=True))
        _, firsts, which = np.unique(originals[self._samples], return_index=True, return_inverse=True)
        self.originals: Rows = firsts[which]

        labels = np.concatenate([self._picture_labels(), *array_labels])[self._samples]
        self.classes: tuple[str, ...] = tuple(sorted(self._numbers, key=natural_order))
        self.labels: Labels = np.argsort([self._numbers[name] for name in self.classes]).astype(np.int32)[labels]
        self.has_groups = any(picture.group and not picture.prepared for picture in self._pictures)
        types = {samples.label_type if isinstance(samples, Samples) else "str" for samples in source.values()}
        self._label_type = types.pop() if len(types) == 1 else "str"
        self.is_prepared = first_of(source["train"]).prepared
        self.is_named = bool(self._pictures) or any(own.names for own in self._arrays)

    @cached_property
    def _shapes(self) -> NDArray[np.int32]:
        return self._column(lambda _, own: own.shapes)

    @cached_property
    def _whereabouts(self) -> tuple[NDArray[Any], ...]:
        files = self._column(lambda file, own: np.full(len(own.sizes), file, np.int32))
        starts = self._column(lambda _, own: np.cumsum(own.sizes, dtype=np.int64) - own.sizes)
        return files, starts, self._column(lambda _, own: own.sizes)

    @cached_property
    def groups(self) -> Identities:
        """Zero for a row that the source puts in none."""
        return self._of_the_source("group", KEY)

    @cached_property
    def identities(self) -> Identities:
        (given, stored), kept = self._column(lambda _, own: own.identities).T, self._of_the_source("identity", GIVEN)
        given, groups = np.where(kept != 0, kept, given), self.groups
        # A data set has keys in the place of groups.
        keys = np.where(kept != 0, groups, keys_of(given, self.originals, groups))
        return np.column_stack([given, stored, keys])

    def _of_the_source(self, field: str, column: int) -> Identities:
        pictures = np.fromiter(map(attrgetter(field), self._pictures), np.uint64, len(self._pictures))
        arrays = (
            np.zeros(len(own.labels), np.uint64) if own.identities is None else own.identities[:, column]
            for own in self._arrays
        )
        return np.asarray(np.concatenate([pictures, *arrays])[self._samples])

    def _column(self, of: Callable[[int, Spooled], NDArray[Any]]) -> NDArray[Any]:
        """For each row."""
        ordered = sorted(enumerate(self._stretches), key=lambda numbered: numbered[1][0])
        return np.asarray(np.concatenate([of(file, own) for file, (_, own) in ordered])[self._samples])

    @cached_property
    def shape(self) -> Shape:
        channels = int(self._shapes[:, 0].max())
        if self.holds == "photographs":
            return usual_shape(self._how.target.channels or channels, self._shapes[self.rows["train"], 1:])
        return Shape(channels, *self._shapes[0, 1:].tolist())

    def inputs(self, kind: str) -> Inputs:
        """The mean and deviation of pixels are left open, until the shards are written."""
        inputs = Inputs(
            kind=kind,
            shape=self.shape,
            mean=(),
            deviation=(),
            classes=self.classes,
            bits=self._how.target.bits,
            label_type=self._label_type,
        )
        if self.holds == "pixels":
            return inputs
        # Small pictures, such as characters, have no margin to spare, and are stretched.
        resizing = Resizing(crop=USUAL_CROP if are_large(self._shapes[self.rows["train"], 1:]) else None)
        mean, deviation = usual_normalisation(self.shape.channels)
        return inputs.changed(mean=mean, deviation=deviation, resizing=resizing)

    def name(self, row: int) -> str:
        if (number := int(self._samples[row])) < len(self._pictures):
            return self._pictures[number].name
        which = bisect_right(self._array_starts, number) - 1
        samples, own = self._arrays[which], number - self._array_starts[which]
        return samples.names[own] if samples.names else f"{Path(samples.origin).name}[{own}]"

    def images(self, rows: Rows) -> Scattered:
        return Scattered([own.place for _, own in self._stretches], *(column[rows] for column in self._whereabouts))

    def _spool_arrays(self, folder: Location) -> bytearray:
        """Returns their digests."""
        digests, target = bytearray(), self._how.target
        for start, samples in zip(self._array_starts, self._arrays, strict=False):
            width = target.size[1] if target.size else samples.shape.width
            for label in samples.classes:
                if problem := self._rules.misfit(label, width):
                    raise Error(f"the image of `{label}` in {samples.origin} {problem}.\nPass a wider --size.")
            given, stored, count = bytearray(), bytearray(), len(samples.labels)
            is_changed = target.size not in (None, samples.shape[1:]) or target.channels not in (None, samples.shape[0])
            with Pile(folder, "spool") as pile:
                blocks = converted(_digested(samples, given) if is_changed else samples, target)
                for block in map(np.ascontiguousarray, blocks):
                    self._check(shape := Shape(*block.shape[1:]), samples.origin)
                    pile.add(block)
                    stored += b"".join(map(digest_of, block))
            digests += stored
            identities = np.column_stack([identities_of(given or stored), identities_of(stored)])
            sizes, shapes = np.full(count, shape.size, np.int32), np.tile(np.array(shape, np.int32), (count, 1))
            self._stretches.append((start, Spooled(pile.place, sizes, shapes, identities)))
        return digests

    def _take(self, start: int, spooled: Spooled) -> None:
        faults = dict(spooled.faults)
        for row, sides in enumerate(spooled.shapes.tolist()):
            picture, remedy = self._pictures[start + row], "Fix or remove it, or pass"
            if not (cause := faults.get(row)) and self.holds == "pixels":
                cause, remedy = self._rules.misfit(picture.label, sides[2]), "Pass a wider --size, or"
                if not cause or is_too_large(Shape(*sides)):
                    self._check(Shape(*sides), picture.file)
            if cause and not self._how.skip_bad:
                raise Error(f"{picture.path} {cause}.\n{remedy} --skip-bad to leave such files out.")
            if cause:
                self.skipped.append((picture.path, cause))
                self._left_out.append(start + row)
        self._stretches.append((start, spooled))
        self._brightest, self._deepest = max(self._brightest, spooled.brightest), max(self._deepest, spooled.deepest)

    def _picture_labels(self) -> Labels:
        left_out, used = set(self._left_out), dict[str, int]()
        labels = np.zeros(len(self._pictures), np.int32)
        is_kept = np.ones(len(labels), bool)
        for number, picture in enumerate(self._pictures):
            if number in left_out:
                is_kept[number] = False
            else:
                labels[number] = used.setdefault(picture.label, len(used))
        labels[is_kept] = self._numbered(list(used), labels[is_kept], "the source")
        return labels

    def _numbered(self, classes: Sequence[str], labels: Labels, origin: str) -> Labels:
        """Classes go by name, so a split that lacks one does not shift the others."""
        numbers = np.zeros(len(classes), np.int32)
        for used in np.unique(labels):
            numbers[used] = self._numbers.setdefault(classes[used], len(self._numbers))
        if len(self._numbers) > self._rules.max_labels:
            raise self._too_many(origin, len(self._numbers))
        return numbers[labels]

    def _too_many(self, origin: str, count: int) -> Error:
        return Error(f"{origin} has {count:,} different labels, past the limit of {self._rules.max_labels:,}.")

    def _check(self, shape: Shape, origin: object) -> None:
        """Pixels must all have one shape."""
        if not self._first:
            self._first = str(origin), shape
            _check_size(origin, shape, asked=bool(self._how.target.size))
        other, expected = self._first
        if shape[1:] != expected[1:]:
            raise MixedSizes(
                f"{origin} is {shape.height}×{shape.width}, but {other} is {expected.height}×{expected.width}.\n"
                "Pass --size, such as --size 64, to bring all images to one size."
            )
        if shape.channels != expected.channels and {shape.channels, expected.channels} != {1, 3}:
            raise Error(
                f"{origin} has {shape.channels} channels, but {other} has {expected.channels}.\nPass --channels."
            )


def _digested(samples: Samples, digests: bytearray) -> Samples:
    """Reading their images adds to the `digests`."""

    def images() -> Iterator[Images]:
        for block in samples.images():
            digests.extend(b"".join(map(digest_of, block)))
            yield block

    return replace(samples, images=images)


def _check_size(origin: object, shape: Shape, asked: bool) -> None:
    if is_too_large(shape) and not asked:
        raise Error(
            f"{origin} is {shape.height}×{shape.width}, past the limit of {MAX_IMAGE_VALUES // 3:,} pixels for a "
            "network's input.\nPass --size, such as --size 128."
        )
    if shape.height * shape.width > LARGE_PIXELS and not asked:
        log.warning("Images of %d×%d are slow to train on. Consider --size 128.", shape.height, shape.width)
