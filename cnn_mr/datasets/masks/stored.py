"""A tile with its mask, as a shard stores it: a header, the mask as a PNG, and the window as a picture's file.

The mask's values count from 0 within the tile. The sample's label has a row (class, pixels) for each of them, filled up
with (NO_LABEL, 0), so that a data set's classes can be settled, or renumbered, without touching a mask. An ignored
value has the class NO_LABEL.
"""

import io
import struct
from typing import NamedTuple

import numpy as np
from PIL import Image

from cnn_mr.datasets.masks.tiles import IGNORED, Box
from cnn_mr.datasets.source import Images, Labels

CLASS, PIXELS = range(2)
_HEADER = struct.Struct("<QIII")


class StoredTile(NamedTuple):
    """The `mask` is of the core alone, which begins at `top` and `left` in the window.

    All tiles of a picture have its identity as their `whole`.
    """

    whole: int
    top: int
    left: int
    mask: bytes
    picture: bytes = b""

    @classmethod
    def of(cls, whole: int, core: Box, values: Images) -> "StoredTile":
        """`core` is as seen from the window. The picture's file can be appended to what is `packed`."""
        Image.fromarray(values).save(file := io.BytesIO(), "PNG")
        return cls(whole, core.top, core.left, file.getvalue())

    @classmethod
    def unpacked(cls, content: bytes) -> "StoredTile":
        whole, top, left, size = _HEADER.unpack_from(content)
        return cls(whole, top, left, content[_HEADER.size :][:size], content[_HEADER.size + size :])

    def packed(self) -> bytes:
        return _HEADER.pack(self.whole, self.top, self.left, len(self.mask)) + self.mask + self.picture

    @property
    def core(self) -> Box:
        return Box(self.top, self.left, *Image.open(io.BytesIO(self.mask), formats=["PNG"]).size[::-1])

    def classes(self, label: Labels) -> tuple[Box, Images]:
        """The core, and the class of each of its pixels."""
        values = np.asarray(Image.open(io.BytesIO(self.mask), formats=["PNG"]))
        numbers = np.where(label[:, CLASS] < 0, IGNORED, label[:, CLASS]).astype(np.uint8)
        return Box(self.top, self.left, *values.shape), numbers[values]


def truth_of(whole: int, classes: Images) -> Labels:
    """What a tile is scored against, as a block of one: its picture's identity and its mask."""
    return np.array([(whole, classes)], [("whole", np.uint64), ("mask", np.uint8, classes.shape)])
