"""Writes a predicted mask: a PNG with a palette, or a tiled TIFF that is put together from compressed pieces."""

import hashlib
import io
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cnn_mr.datasets.masks.files import SOFTWARE
from cnn_mr.datasets.masks.tiles import CORE, IGNORED, Box
from cnn_mr.datasets.source import Images
from cnn_mr.datasets.tiffs import NO_DATA, Tag

# The side of a TIFF's own tiles. A core begins at the corner of one.
SIDE = CORE // 2
# Past this many bytes of tiles, with room for their index, a TIFF's offsets need 64 bits.
CLASSIC_BYTES = 2**32 - 2**28
_DIGEST_BYTES = hashlib.sha256().digest_size

Colours = Sequence[tuple[int, int, int]]
# A box of a mask, and its classes.
Core = tuple[Box, Images]
# How many pixels have each value of a byte.
Histogram = NDArray[np.int64]


def histogram_of(classes: Images) -> Histogram:
    return np.array(Image.fromarray(classes).histogram(), np.int64)


def joined(height: int, width: int, cores: Iterable[Core]) -> Images:
    mask = np.empty((height, width), np.uint8)
    for box, classes in cores:
        mask[box.slices] = classes
    return mask


def as_png(mask: Images, colours: Colours) -> bytes:
    image = Image.fromarray(mask)
    image.putpalette(_palette(colours).tobytes())
    (mark := PngInfo()).add_text("Software", SOFTWARE)
    image.save(file := io.BytesIO(), "PNG", pnginfo=mark)
    return file.getvalue()


def _palette(colours: Colours) -> Images:
    """What has no class is white."""
    return np.pad(np.array(colours, np.uint8), ((0, 256 - len(colours)), (0, 0)), constant_values=255)


def as_piece(cores: Iterable[Core]) -> bytes:
    """Some of a TIFF's tiles: a checksum, a line with their places, sizes and histogram, and then their bytes."""
    tiles, histogram = dict[tuple[int, int], bytes](), np.zeros(256, np.int64)
    for box, classes in cores:
        histogram += histogram_of(classes)
        for top, left in product(range(0, box.height, SIDE), range(0, box.width, SIDE)):
            tile = classes[top : top + SIDE, left : left + SIDE]
            padded = np.pad(tile, [(0, SIDE - side) for side in tile.shape]).tobytes()
            # Nodes are sent this codec, whereas Python's own zlib may differ from one to the next.
            tiles[(box.top + top) // SIDE, (box.left + left) // SIDE] = bytes(imagecodecs.deflate_encode(padded))
    header = {"tiles": [[*place, len(tile)] for place, tile in tiles.items()], "histogram": histogram.tolist()}
    content = b"".join([json.dumps(header).encode(), b"\n", *tiles.values()])
    return hashlib.sha256(content).digest() + content


def is_whole(piece: bytes) -> bool:
    return piece[:_DIGEST_BYTES] == hashlib.sha256(piece[_DIGEST_BYTES:]).digest()


def histogram_in(piece: bytes) -> Histogram:
    return np.array(_parts_of(piece)[0]["histogram"], np.int64)


def _parts_of(piece: bytes) -> tuple[dict[str, Any], bytes]:
    line, _, tiles = piece[_DIGEST_BYTES:].partition(b"\n")
    return json.loads(line), tiles


def write_tiff(
    path: Path, height: int, width: int, pieces: Iterable[bytes], colours: Colours, georeference: Sequence[Tag]
) -> Histogram:
    """The pieces may come in any order. One is held at a time, and no tile is unpacked."""
    spans, histogram = np.zeros((-(-height // SIDE), -(-width // SIDE), 2), np.int64), np.zeros(256, np.int64)
    with tempfile.TemporaryFile() as spool:
        for piece in pieces:
            (header, tiles), start = _parts_of(piece), spool.tell()
            histogram += header["histogram"]
            for row, column, size in header["tiles"]:
                spans[row, column] = start, size
                start += size
            spool.write(tiles)
        spool.flush()
        assert spans[..., 1].all()

        def in_order() -> Iterator[bytes]:
            return (os.pread(spool.fileno(), size, start) for row in spans for start, size in row.tolist())

        no_data = [(NO_DATA, "s", 0, str(IGNORED), True)] if histogram[IGNORED] else []
        options: dict[str, Any] = {
            "bigtiff": spool.tell() > CLASSIC_BYTES,
            "colormap": _palette(colours).T.astype(np.uint16) * 257,
            "extratags": [*georeference, *no_data],
            "metadata": None,
            "software": SOFTWARE,
        }
        tifffile.imwrite(
            path, in_order(), shape=(height, width), dtype=np.uint8, tile=(SIDE, SIDE), compression="zlib", **options
        )
    return histogram
