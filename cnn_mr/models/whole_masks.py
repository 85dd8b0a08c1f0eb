"""The mask of a picture of any size, one core at a time."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cnn_mr.datasets.full_size import FullSize
from cnn_mr.datasets.mask_files import Core, joined
from cnn_mr.datasets.masks.tiles import IGNORED, Tile, tiles_of
from cnn_mr.datasets.source import Images
from cnn_mr.models.masks import Segmenter
from cnn_mr.models.model import AnyModel


class Segmenters:
    """They are kept from one call to the next, as `Scorers` are: one for each thread that asks at the same time."""

    def __init__(self, model: AnyModel) -> None:
        self._model, self._idle = model, defaultdict[tuple[int, int], list[Segmenter]](list)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model,)

    @contextmanager
    def one(self) -> Iterator[Segmenter]:
        idle = self._idle[os.getpid(), threading.get_ident() if self._model.metadata.backend == "cuda" else 0]
        try:
            segmenter = idle.pop()
        except IndexError:
            segmenter = Segmenter(self._model)
        yield segmenter
        idle.append(segmenter)


def cores_of(segmenter: Segmenter, picture: FullSize, tiles: Sequence[Tile]) -> Iterator[Core]:
    """Those of one size come together. A core that has no data costs no pass through the network."""
    tiles = sorted(tiles, key=lambda tile: tile.window[2:])
    for tile, (planes, missing) in zip(tiles, picture.windows([tile.window for tile in tiles]), strict=True):
        core = tile.core.within(tile.window).slices
        if missing is not None and missing[core].all():
            yield tile.core, np.full(tile.core[2:], IGNORED, np.uint8)
        else:
            classes = segmenter.classes(planes)[core]
            yield tile.core, classes if missing is None else np.where(missing[core], np.uint8(IGNORED), classes)


def mask_of(segmenter: Segmenter, picture: FullSize) -> Images:
    height, width = picture.height, picture.width
    return joined(height, width, cores_of(segmenter, picture, tiles_of(height, width)))
