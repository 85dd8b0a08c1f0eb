"""Brings a shard's tiles to a network: crops to train on, and whole windows to score."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice, pairwise

import numpy as np

from cnn_mr.datasets.augmentation import Augmentation, unaugmented
from cnn_mr.datasets.levels import BY_FORMAT
from cnn_mr.datasets.loader import Loader
from cnn_mr.datasets.masks.crops import Crop, Decoded
from cnn_mr.datasets.masks.stored import CLASS, PIXELS, StoredTile
from cnn_mr.datasets.pixels import Target, decode, without_pillows_warnings
from cnn_mr.datasets.shard import Stored
from cnn_mr.datasets.source import Images, Labels, Rows
from cnn_mr.datasets.stream import Block
from cnn_mr.datasets.transforms import Transform
from cnn_mr.errors import Error
from cnn_mr.randomness import Draws

# Tiles with about so many values are decoded once, and their crops are shuffled together. It decides the weights.
GROUP_VALUES = 2**26
_PLAIN = Augmentation()
# A sample's row, and what to take of it.
Taken = tuple[int, Crop]


class TileLoader(Loader):
    """Outside an epoch, a sample is the middle of its tile."""

    def in_order(self, split: str, size: int) -> Iterator[Block]:
        rows = range(self.shard.samples(split))
        return self._blocks(split, ([(row, Crop())] for row in rows), size, _PLAIN)

    def epoch(
        self, size: int, augmentation: Augmentation, order: Draws, others: Draws, part: slice | None = None
    ) -> Iterator[Block]:
        """It has `per_tile` crops for each tile, which share them out by their labelled pixels."""
        rows, start = self._shuffled_rows(augmentation.per_tile, order), part.start if part else 0
        groups = []
        for group in rows:
            wanted = group[max(0, start) : max(0, start + part.stop - part.start)] if part else group
            groups.append(
                list(zip(wanted.tolist(), Crop.drawn(others, len(wanted)), strict=True)) if len(wanted) else []
            )
            start -= len(group)
        for block in self._blocks("train", filter(None, groups), size, augmentation):
            drawn = Augmentation(cutout=augmentation.cutout).draw(len(block.labels), self.inputs.shape, others, others)
            yield block._replace(augmentations=drawn)

    def decoded(self, stored: Stored, label: Labels) -> Decoded:
        tile = StoredTile.unpacked(stored.tobytes())
        return Decoded(self._planes(tile), *tile.classes(label))

    def _shuffled_rows(self, per_tile: int, order: Draws) -> list[Rows]:
        """Each crop's tile, in groups."""
        labels = self.shard.labels("train")[tiles := order.permutation(self.shard.samples("train"))]
        pixels, count = labels[..., PIXELS].astype(np.int64), per_tile * len(tiles)
        # A small picture, or one with a few scribbles, still fills a crop.
        ends = np.maximum((pixels * (labels[..., CLASS] >= 0)).sum(axis=1), self.inputs.shape.area).cumsum()
        places = np.searchsorted(ends, (np.arange(count) + (order.uniform(1, 1) + 1) / 2) * (ends[-1] / count))
        places = places.clip(max=len(tiles) - 1)
        values = pixels.sum(axis=1).cumsum() * (self.inputs.shape.channels + 1)
        groups = values * -(-values[-1] // GROUP_VALUES) // (values[-1] + 1)
        parts = np.split(tiles[places], np.flatnonzero(np.diff(groups[places])) + 1)
        return [rows[order.permutation(len(rows))] for rows in parts]

    def _blocks(
        self, split: str, groups: Iterable[Sequence[Taken]], size: int, augmentation: Augmentation
    ) -> Iterator[Block]:
        """Threads take the next block's crops while the back end computes. A tile is held until its last crop."""
        labels = self.shard.labels(split) if self.shard.samples(split) else np.empty(0, np.int32)

        def submitted() -> Iterator[Future[tuple[Images, Images]]]:
            for group in groups:
                tiles, last = {}, {row: place for place, (row, _) in enumerate(group)}
                for place, (row, crop) in enumerate(group):
                    if row not in tiles:
                        tiles[row] = pool.submit(self.decoded, self.shard.rows(split, [row])[0], labels[row])
                    yield pool.submit(cropped, tiles.pop(row) if last[row] == place else tiles[row], crop)

        def cropped(tile: Future[Decoded], crop: Crop) -> tuple[Images, Images]:
            return crop.of(tile.result(), self.inputs, augmentation)

        with without_pillows_warnings, ThreadPoolExecutor(self.threads) as pool:
            crops = submitted()
            for block, _ in pairwise(chain(iter(lambda: list(islice(crops, size)), []), [[]])):
                images, masks = zip(*(crop.result() for crop in block), strict=True)
                count = len(block)
                yield Block(None, partial(np.stack, images), np.arange(count), np.stack(masks), unaugmented(count))

    def images_at(self, split: str, rows: Rows, size: int) -> Iterator[Images]:
        groups = ([(row, Crop())] for row in rows.tolist())
        return (block.images() for block in self._blocks(split, groups, size, _PLAIN))

    def _converted(self, stored: Stored, transform: Transform | None) -> Images:
        tile = StoredTile.unpacked(stored.tobytes())
        unlabelled = Decoded(self._planes(tile), core := tile.core, np.zeros(core[2:], np.uint8))
        return Crop().of(unlabelled, self.inputs, _PLAIN)[0]

    def _planes(self, tile: StoredTile) -> Images:
        if isinstance(planes := decode(tile.picture, Target(None, self.inputs.shape.channels, None, BY_FORMAT)), str):
            raise Error(f"{self.shard.path} has a picture that {planes}.\nPrepare the data set again.")
        return planes
