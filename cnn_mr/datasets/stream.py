"""Feeds a shard to a mapper a block at a time, so that only its labels are ever in memory whole."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.augmentation import unaugmented
from cnn_mr.datasets.shard import Shard
from cnn_mr.datasets.source import Images, Labels, Rows
from cnn_mr.randomness import Draws

# Samples are shuffled within a block, so changing this changes the weights that a run gives.
BLOCK_BYTES = 2**22


class Block(NamedTuple):
    """Sample i is `images()[order[i]]`, with `labels[i]` and `augmentations[i]`. The back end does the gathering."""

    key: Hashable
    images: Callable[[], Images]
    order: NDArray[np.intp]
    labels: Labels
    augmentations: NDArray[np.int32]

    def only(self, rows: slice | NDArray[np.bool_]) -> "Block":
        return self._replace(order=self.order[rows], labels=self.labels[rows], augmentations=self.augmentations[rows])

    def head(self, count: int) -> "Block":
        return self.only(slice(count))


def block_samples(sample_bytes: int) -> int:
    return max(1, BLOCK_BYTES // sample_bytes)


def in_order(shard: Shard, split: str, size: int) -> Iterator[Block]:
    count = shard.samples(split)
    labels = shard.labels(split) if count else np.empty(0, np.int32)
    for start in range(0, count, size):
        images, block = partial(shard.images, split, start, start + size), labels[start : start + size]
        key = shard.entry.sha256, split, start, len(block)
        yield Block(key, images, np.arange(len(block)), block, unaugmented(len(block)))


def unlabelled(images: Iterable[Images], size: int) -> Iterator[Block]:
    """Arrays of any length, as blocks of `size`."""
    rest = (image for array in images for image in array)
    while block := list(islice(rest, size)):
        count = len(block)
        yield Block(None, partial(np.stack, block), np.arange(count), np.zeros(count, np.int32), unaugmented(count))


def shuffled(shard: Shard, size: int, draws: Draws, augment: Callable[[int], NDArray[np.int32]]) -> Iterator[Block]:
    """One epoch of the training samples. `prepare` mixed the whole shard; this mixes the blocks and each block."""
    blocks = list(in_order(shard, "train", size))
    for block in (blocks[number] for number in draws.permutation(len(blocks))):
        order = draws.permutation(len(block.labels))
        yield block._replace(order=order, labels=block.labels[order], augmentations=augment(len(order)))


def shuffled_part(
    shard: Shard, size: int, draws: Draws, augment: Callable[[int], NDArray[np.int32]], part: slice
) -> Iterator[Block]:
    """That `part` of an epoch which is mixed in the same way. Only its last block is short."""
    count, labels = shard.samples("train"), shard.labels("train")
    starts = size * draws.permutation(math.ceil(count / size))
    order = np.concatenate([start + draws.permutation(min(size, count - start)) for start in starts])[part]
    for rows in np.split(order, range(size, len(order), size)):
        yield Block(
            None, partial(_images_at, shard, rows, size), np.arange(len(rows)), labels[rows], augment(len(rows))
        )


def _images_at(shard: Shard, rows: Rows, size: int) -> Images:
    """The `rows` come in a few runs, each from one stored block of `size`, which is read at once."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows // size)) + 1)
    return np.concatenate([shard.images("train", run.min(), run.max() + 1)[run - run.min()] for run in runs])
