"""Every sample of a source, decoded. Sources come in order but shards are shuffled, so the images wait in a file."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Protocol

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.manifest import SPLITS
from cnn_mr.datasets.pixels import Decoded, Target, converted, warn_if_dark
from cnn_mr.datasets.source import MAX_IMAGE_VALUES, Images, Labels, Picture, Samples, Source
from cnn_mr.datasets.stream import block_samples
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape

log = logging.getLogger(__name__)

Rows = NDArray[np.intp]
Decoder = Callable[[Sequence[Path], Target], Iterable[Decoded]]

LARGE_PIXELS = 512 * 512


class LabelRules(Protocol):
    """What the task allows."""

    @property
    def max_labels(self) -> float: ...

    def misfit(self, label: str, width: int) -> str | None: ...


class Spool:
    """A row is a sample's number. `groups` gives, for each row, the first row that has the same pixels.

    Each different label counts as a class here, even if it is a text.
    """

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
        assert self._first
        self.shape: Shape = self._first[1]._replace(channels=max(self._planes))
        self.classes: tuple[str, ...] = tuple(sorted(self._numbers, key=_natural_order))
        ranks = np.argsort([self._numbers[name] for name in self.classes]).astype(np.int32)
        self.labels: Labels = ranks[np.concatenate(self._labels)]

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
        brightest = 0
        pictures, labels = sorted(pictures), []  # So that a folder, its archive and its list give one data set.
        if len(classes := {picture.label for picture in pictures}) > self._rules.max_labels:
            raise self._too_many(str(pictures[0].path.parent.parent), len(classes))
        paths = [picture.path for picture in pictures]
        for picture, image in zip(pictures, decoder(paths, self._target), strict=True):
            if not isinstance(image, str) and (problem := self._rules.misfit(picture.label, image.shape[2])):
                if not skip_bad:
                    raise Error(
                        f"{picture.path} {problem}.\nPass a wider --size, or --skip-bad to leave such files out."
                    )
                self.skipped.append((picture.path, problem))
            elif not isinstance(image, str):
                self.names[len(self._planes)] = picture.name
                self._add_images(image[None], str(picture.path))
                labels.append(picture.label)
                brightest = max(brightest, int(image.max()))
            elif skip_bad:
                self.skipped.append((picture.path, image))
            else:
                raise Error(f"{picture.path} {image}.\nFix or remove it, or pass --skip-bad to leave such files out.")
        warn_if_dark("the pictures", brightest)
        number = {name: i for i, name in enumerate(dict.fromkeys(labels))}
        self._add_labels(list(number), np.array([number[label] for label in labels], np.int32), "the source")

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
            raise Error(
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
