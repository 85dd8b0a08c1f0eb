"""Brings a shard's samples to a network's input, whether they are pixels, photographs or features."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets import stream, transforms
from cnn_mr.datasets.augmentation import Augmentation, unaugmented
from cnn_mr.datasets.levels import BY_FORMAT
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.pixels import (
    Layers,
    Target,
    convert_all,
    decode,
    layers_for,
    naming,
    opened,
    planes_of,
    seen,
    without_pillows_warnings,
)
from cnn_mr.datasets.shard import LARGE_SAMPLE_BYTES, Shard, Stored
from cnn_mr.datasets.source import Images, Rows
from cnn_mr.datasets.stream import Block
from cnn_mr.datasets.transforms import Transform
from cnn_mr.errors import Error
from cnn_mr.randomness import Draws

_READ_AT_ONCE = 32


@dataclass(frozen=True)
class Loader:
    """Samples that are stored as the network takes them are read in stretches. Others are converted one by one."""

    shard: Shard
    inputs: Inputs
    threads: int = 1

    def in_order(self, split: str, size: int) -> Iterator[Block]:
        if self._is_ready(split):
            return stream.in_order(self.shard, split, size)
        return self._gathered(split, np.arange(self.shard.samples(split)), size, lambda _: [None] * size)

    def images(self, split: str) -> Iterator[Images]:
        return (block.images() for block in self.in_order(split, stream.block_samples(self.inputs.shape.size)))

    def images_at(self, split: str, rows: Rows, size: int) -> Iterator[Images]:
        return (block.images() for block in self._gathered(split, rows, size, lambda _: [None] * size))

    def image(self, split: str, row: int) -> Images:
        [stored] = self.shard.rows(split, [row])
        return self._converted(stored, None)

    def each_of(self, split: str, rows: Sequence[int]) -> Iterator[Images]:
        """Several are read at once, since opening the shard takes longer than converting a small image."""
        for start in range(0, len(rows), _READ_AT_ONCE):
            for stored in self.shard.rows(split, rows[start : start + _READ_AT_ONCE]):
                yield self._converted(stored, None)

    def epoch(
        self, size: int, augmentation: Augmentation, order: Draws, others: Draws, part: slice | None = None
    ) -> Iterator[Block]:
        """The training samples, shuffled and augmented, or only a `part` of that shuffle.

        An epoch's parts share their `order`, so each takes all its augmentation from its own `others`.
        """
        for block in self._shuffled(size, augmentation, order, others, part):
            if augmentation.flip_vertical or augmentation.quarter_turns:
                poses = transforms.drawn_poses(augmentation, others, len(block.labels))
                block = block._replace(key=None, images=partial(_posed, block.images, poses))
            yield block

    def _shuffled(
        self, size: int, augmentation: Augmentation, order: Draws, others: Draws, part: slice | None
    ) -> Iterator[Block]:
        geometry = others if part else order
        augment = partial(augmentation.draw, shape=self.inputs.shape, shifts=geometry, others=others)
        if self._is_ready("train") and not augmentation.transforms and not self._is_large:
            if part:
                yield from stream.shuffled_part(self.shard, size, order, augment, part)
            else:
                yield from stream.shuffled(self.shard, size, order, augment)
            return

        def drawn(count: int) -> Sequence[Transform | None]:
            if augmentation.resized_crop or augmentation.rotate or augmentation.jitter:
                return transforms.drawn_transforms(augmentation, self.inputs, geometry, count)
            return [None] * count

        rows = order.permutation(self.shard.samples("train"))
        for block in self._gathered("train", rows[part] if part else rows, size, drawn):
            count = len(block.labels)
            if augmentation.mixup:
                shares = transforms.mixup_shares(augmentation.mixup, others, count)
                block = block._replace(images=partial(_mixed, block.images, shares))
            yield block._replace(augmentations=augment(count))

    def _is_ready(self, split: str) -> bool:
        holds = self.shard.entry.holds
        if holds == "pixels" and self.inputs.resizing and self.shard.samples(split):
            return self.shard.shape(split) == self.inputs.shape
        return holds != "photographs"

    @property
    def _is_large(self) -> bool:
        if self.shard.entry.holds == "pixels" and self.inputs.shape.size <= LARGE_SAMPLE_BYTES:
            return False
        shape = self.shard.shape("train")
        return bool(shape and shape.size * (4 if self.shard.entry.holds == "features" else 1) > LARGE_SAMPLE_BYTES)

    def _gathered(
        self, split: str, rows: Rows, size: int, drawn: Callable[[int], Sequence[Transform | None]]
    ) -> Iterator[Block]:
        """While the back end computes on one block, all threads convert the next. Stored photographs are small."""
        if not len(rows):
            return
        labels, threads = self.shard.labels(split), self.threads

        def convert(part: Sequence[tuple[Stored, Transform | None]]) -> list[Images]:
            return [self._converted(*sample) for sample in part]

        def started(block: Rows) -> Block:
            samples = list(zip(self.shard.rows(split, block.tolist()), drawn(len(block)), strict=False))
            ends = (len(block) * thread // threads for thread in range(threads + 1))
            parts = [pool.submit(convert, samples[start:stop]) for start, stop in pairwise(ends)]
            return Block(None, partial(_stacked, parts), np.arange(len(block)), labels[block], unaugmented(len(block)))

        with without_pillows_warnings, ThreadPoolExecutor(threads) as pool:
            blocks = (started(rows[start : start + size]) for start in range(0, len(rows), size))
            yield from (block for block, _ in pairwise(chain(blocks, [None])) if block)

    def _converted(self, stored: Stored, transform: Transform | None) -> Images:
        holds, target = self.shard.entry.holds, Target.of(self.inputs)._replace(levels=BY_FORMAT)

        def transformed(layers: Layers) -> Images:
            assert transform
            return planes_of(transform.applied(layers), target.channels)

        if holds == "features":
            return stored.view(np.uint8)
        if holds == "pixels":
            with naming(f"an image of {self.shard.path}"):
                if transform:
                    return transformed(layers_for(stored, target.channels))
                return np.asarray(convert_all(stored[None], target)[0])
        content = stored.tobytes()
        if transform:
            image = opened(content, target, lambda picture, _: transformed(seen(picture, target)))
        else:
            image = decode(content, target)
        if isinstance(image, str):
            raise Error(f"{self.shard.path} has a photograph that {image}.\nPrepare the data set again.")
        return image


def _stacked(parts: Sequence[Future[list[Images]]]) -> Images:
    return np.stack([image for part in parts for image in part.result()])


def _mixed(images: Callable[[], Images], shares: NDArray[np.uint16]) -> Images:
    return transforms.mixed(images(), shares)


def _posed(images: Callable[[], Images], poses: NDArray[np.int32]) -> Images:
    return transforms.posed(images(), poses)
