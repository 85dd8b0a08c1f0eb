"""Every sample of a source, decoded. Sources come in order but shards are shuffled, so the images wait in a file."""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.manifest import SPLITS, Holding, Inputs
from cnn_mr.datasets.photographs import Photograph, are_large, usual_shape
from cnn_mr.datasets.pixels import Decoded, Target, converted, warn_if_dark
from cnn_mr.datasets.resizing import USUAL_CROP, Resizing, usual_normalisation
from cnn_mr.datasets.source import MAX_IMAGE_VALUES, Images, Labels, Picture, Samples, Source
from cnn_mr.datasets.statistics import channel_statistics
from cnn_mr.datasets.stream import block_samples
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape

log = logging.getLogger(__name__)

Rows = NDArray[np.intp]


LARGE_PIXELS = 512 * 512


class LabelRules(Protocol):
    """What the task allows."""

    @property
    def max_labels(self) -> float: ...

    def misfit(self, label: str, width: int) -> str | None: ...


class Decoder(Protocol):
    def pixels(self, paths: Sequence[Path], target: Target) -> Iterable[Decoded]: ...

    def photographs(self, paths: Sequence[Path]) -> Iterable[Photograph | str]: ...


class Fault(NamedTuple):
    cause: str
    remedy: str = "Fix or remove it, or pass"


class MixedSizes(Error):
    pass


class Spool:
    """A row is a sample's number. `groups` gives, for each row, the first row that has the same pixels.

    Each different label counts as a class here, even if it is a text.
    """

    holds: ClassVar[Holding] = "pixels"

    def __init__(
        self, file: IO[bytes], source: Source, target: Target, decoder: Decoder, rules: LabelRules, skip_bad: bool
    ) -> None:
        self._file, self._target, self._rules = file, target, rules
        self._first: tuple[str, Shape] | None = None
        self._digests, self._planes = bytearray(), bytearray()
        self._numbers: dict[str, int] = {}
        self._labels: list[Labels] = []
        self._arrays: list[tuple[int, Samples]] = []
        self.names: dict[int, str] = {}
        self.skipped: list[tuple[Path, str]] = []
        self.rows: dict[str, Rows] = {}
        for split in (split for split in SPLITS if split in source):
            start, samples = len(self._planes), source[split]
            if isinstance(samples, Samples):
                self._add_samples(samples)
            else:
                self._add_pictures(samples, decoder, skip_bad)
            self.rows[split] = np.arange(start, len(self._planes))
        file.flush()
        if not len(self.rows["train"]):
            raise Error("every training picture is broken, starting with {}, which {}.".format(*self.skipped[0]))
        self.classes: tuple[str, ...] = tuple(sorted(self._numbers, key=_natural_order))
        ranks = np.argsort([self._numbers[name] for name in self.classes]).astype(np.int32)
        self.labels: Labels = ranks[np.concatenate(self._labels)]

    @cached_property
    def shape(self) -> Shape:
        assert self._first
        return self._first[1]._replace(channels=max(self._planes))

    def inputs(self, kind: str, training: Rows) -> Inputs:
        mean, deviation = channel_statistics(self.images(np.sort(training)), self.shape.channels)
        return Inputs(kind=kind, shape=self.shape, mean=mean, deviation=deviation, classes=self.classes)

    @cached_property
    def groups(self) -> Rows:
        _, firsts, which = np.unique(np.frombuffer(self._digests, "V16"), return_index=True, return_inverse=True)
        return firsts[which]

    def name(self, row: int) -> str:
        if row in self.names:
            return self.names[row]
        start, samples = next((start, samples) for start, samples in reversed(self._arrays) if start <= row)
        return f"{Path(samples.origin).name}[{row - start}]"

    def images(self, rows: Rows) -> Iterator[Images]:
        """Among colour images, a grey one repeats its channel."""
        planes, step = np.frombuffer(self._planes, np.uint8), block_samples(self.shape.size)
        for part in (rows[start : start + step] for start in range(0, len(rows), step)):
            wanted = self._starts[part, None] + np.minimum(np.arange(self.shape.channels), planes[part, None] - 1)
            # A new mapping for each block gives back the pages that the last one touched.
            yield np.memmap(self._file, np.uint8, "r").reshape(-1, *self.shape[1:])[wanted]

    @cached_property
    def _starts(self) -> Rows:
        planes = np.frombuffer(self._planes, np.uint8)
        return np.cumsum(planes, dtype=np.intp) - planes

    def _add_samples(self, samples: Samples) -> None:
        self._arrays.append((len(self._planes), samples))
        self.names.update(enumerate(samples.names, len(self._planes)))
        self._add_labels(samples.classes, samples.labels, samples.origin)
        width = self._target.size[1] if self._target.size else samples.shape.width
        for label in samples.classes:
            if problem := self._rules.misfit(label, width):
                raise Error(f"the image of `{label}` in {samples.origin} {problem}.\nPass a wider --size.")
        for block in converted(samples, self._target):
            self._add_images(block, samples.origin)

    def _add_pictures(self, pictures: list[Picture], decoder: Decoder, skip_bad: bool) -> None:
        pictures, labels = sorted(pictures), []  # So that a folder, its archive and its list give one data set.
        if len(classes := {picture.label for picture in pictures}) > self._rules.max_labels:
            raise self._too_many(str(pictures[0].path.parent.parent), len(classes))
        for picture, outcome in zip(pictures, self._stored(pictures, decoder), strict=True):
            if not outcome:
                self.names[len(self._planes) - 1] = picture.name
                labels.append(picture.label)
            elif skip_bad:
                self.skipped.append((picture.path, outcome.cause))
            else:
                raise Error(f"{picture.path} {outcome.cause}.\n{outcome.remedy} --skip-bad to leave such files out.")
        number = {name: i for i, name in enumerate(dict.fromkeys(labels))}
        self._add_labels(list(number), np.array([number[label] for label in labels], np.int32), "the source")

    def _stored(self, pictures: list[Picture], decoder: Decoder) -> Iterator[Fault | None]:
        """Adds each in turn, or says why not."""
        brightest, images = 0, decoder.pixels([picture.path for picture in pictures], self._target)
        for picture, image in zip(pictures, images, strict=True):
            if isinstance(image, str):
                yield Fault(image)
            elif problem := self._rules.misfit(picture.label, image.shape[2]):
                yield Fault(problem, "Pass a wider --size, or")
            else:
                self._add_images(image[None], str(picture.path))
                brightest = max(brightest, int(image.max()))
                yield None
        warn_if_dark("the pictures", brightest)

    def _add_labels(self, classes: Sequence[str], labels: Labels, origin: str) -> None:
        """Classes go by name, so a split that lacks one does not shift the others."""
        numbers = np.zeros(len(classes), np.int32)
        for used in np.unique(labels):
            numbers[used] = self._numbers.setdefault(classes[used], len(self._numbers))
        if len(self._numbers) > self._rules.max_labels:
            raise self._too_many(origin, len(self._numbers))
        self._labels.append(numbers[labels])

    def _too_many(self, origin: str, count: int) -> Error:
        return Error(f"{origin} has {count:,} different labels, past the limit of {self._rules.max_labels:,}.")

    def _add_images(self, images: Images, origin: str) -> None:
        shape = Shape(*images.shape[1:])
        if not self._first:
            self._first = origin, shape
            _check_size(origin, shape, asked=bool(self._target.size))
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
        images = np.ascontiguousarray(images)
        self._file.write(images.data)
        self._planes += bytes([shape.channels]) * len(images)
        for image in images:
            grey = shape.channels == 3 and (image == image[0]).all()
            self._digests += hashlib.blake2b((image[0] if grey else image).data, digest_size=16).digest()


class PhotographSpool(Spool):
    """Of picture files alone, which wait as the shards will hold them."""

    holds = "photographs"

    def __init__(self, *arguments: Any) -> None:
        self._ends, self._sides = [0], list[tuple[int, int]]()
        super().__init__(*arguments)

    @cached_property
    def shape(self) -> Shape:
        return usual_shape(self._target.channels or max(self._planes), self._sides)

    def inputs(self, kind: str, training: Rows) -> Inputs:
        """Small pictures, such as characters, have no margin to spare, and are stretched."""
        mean, deviation = usual_normalisation(self.shape.channels)
        resizing = Resizing(crop=USUAL_CROP if are_large(self._sides) else None)
        return Inputs(
            kind=kind, shape=self.shape, mean=mean, deviation=deviation, classes=self.classes, resizing=resizing
        )

    def images(self, rows: Rows) -> Iterator[Images]:
        for row in rows.tolist():
            self._file.seek(self._ends[row])
            yield np.frombuffer(self._file.read(self._ends[row + 1] - self._ends[row]), np.uint8)

    def _stored(self, pictures: list[Picture], decoder: Decoder) -> Iterator[Fault | None]:
        for photograph in decoder.photographs([picture.path for picture in pictures]):
            if isinstance(photograph, str):
                yield Fault(photograph)
                continue
            self._ends.append(self._ends[-1] + self._file.write(photograph.content.tobytes()))
            self._sides.append((photograph.height, photograph.width))
            self._planes.append(photograph.channels)
            self._digests += bytes.fromhex(photograph.digest)
            yield None


def _check_size(origin: str, shape: Shape, asked: bool) -> None:
    if 3 * shape.height * shape.width > MAX_IMAGE_VALUES and not asked:
        raise Error(
            f"{origin} is {shape.height}×{shape.width}, past the limit of {MAX_IMAGE_VALUES // 3:,} pixels for a "
            "network's input.\nPass --size, such as --size 128."
        )
    if shape.height * shape.width > LARGE_PIXELS and not asked:
        log.warning("Images of %d×%d are slow to train on. Consider --size 128.", shape.height, shape.width)


def _natural_order(name: str) -> tuple[list[int | str], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,99})", name))], name
