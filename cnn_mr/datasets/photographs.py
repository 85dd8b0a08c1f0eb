"""Pictures of any size, which a data set keeps encoded. Any crop or size can then be taken from them."""

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ExifTags, Image

from cnn_mr.datasets.appearance import is_deep, upright
from cnn_mr.datasets.metadata import without_metadata
from cnn_mr.datasets.pixels import FORMATS, is_heic, open_picture, opened, planes_of, without_pillows_warnings
from cnn_mr.datasets.resizing import LEAST_SIDE
from cnn_mr.datasets.source import Images
from cnn_mr.graph.tensors import Shape

USUAL_SIDE = 224
# Larger pictures are shrunk to this once, so that no epoch decodes millions of pixels that it then throws away.
SHORT_SIDE, LONG_SIDE = 512, 2048
QUALITY = 95
# Pillow's decoders of these give the same bytes on every x86 processor.
KEPT_FORMATS, KEPT_BYTES = ("JPEG", "MPO", "PNG"), 2**20


class Photograph(NamedTuple):
    """`content` is a file's bytes, with no metadata, and `planes` its pixels. `shape` is that before any shrinking."""

    content: Images
    shape: Shape
    planes: Images


def share_kept(image: Image.Image) -> float:
    """Of each side."""
    return min(1, SHORT_SIDE / min(image.size), LONG_SIDE / max(image.size))


def as_stored(image: Image.Image, content: bytes, bits: int | None) -> Photograph:
    # Only a JPEG is drafted. Asking another for its orientation may load it, and lose how its pixels were stored.
    sides, share = _sides(image) if image.format in ("JPEG", "MPO") else None, share_kept(image)
    is_kept = share == 1 and image.format in KEPT_FORMATS and len(content) <= KEPT_BYTES
    is_kept = is_kept and not (bits and is_deep(image))
    image.draft(None, (max(1, int(image.width * share)), max(1, int(image.height * share))))
    image, encoded = upright(image, content, bits), io.BytesIO()
    height, width = sides or image.size[::-1]
    if share < 1:
        image = image.resize((max(1, round(width * share)), max(1, round(height * share))), Image.Resampling.BICUBIC)
    planes = planes_of(image, None)
    bare = without_metadata(content) if is_kept else b""
    if is_kept and bare != content:  # A tag may have turned it.
        is_kept = np.array_equal(opened(bare, lambda picture, _: planes_of(upright(picture), None)), planes)
    if not is_kept:
        image.info.clear()
        if share < 1:
            image.save(encoded, "JPEG", quality=QUALITY, subsampling=0)
        else:
            image.save(encoded, "PNG")
    stored = np.frombuffer(bare if is_kept else encoded.getvalue(), np.uint8)
    return Photograph(stored, Shape(len(planes), height, width), planes)


def _sides(image: Image.Image) -> tuple[int, int]:
    """The height and the width, once it is upright."""
    return image.size if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else image.size[::-1]


def sides_of(files: Iterable[Path | bytes | str]) -> list[tuple[int, int]]:
    """From their headers. Broken ones are passed over here, and reported when they are decoded."""
    found = []
    with without_pillows_warnings:
        for file in files:
            if isinstance(file, bytes) or (isinstance(file, Path) and os.path.isfile(file)):
                with suppress(Exception), _header_of(file) as image:
                    found.append(_sides(image))
    return found


def _header_of(file: Path | bytes) -> Image.Image:
    if isinstance(file, Path) and not is_heic(file.name):
        return Image.open(file, formats=FORMATS)
    return open_picture(file.read_bytes() if isinstance(file, Path) else file)


def are_large(sides: ArrayLike) -> bool:
    """`sides` has a height and a width for each picture."""
    return bool(np.size(sides) and np.median(np.min(sides, axis=1)) >= LEAST_SIDE)


def usual_shape(channels: int, sides: NDArray[np.int32]) -> Shape:
    """The input of a network that is trained on such pictures from scratch, unless the user chooses one."""
    if are_large(sides):
        side = min(USUAL_SIDE, int(np.median(sides.min(axis=1))))
        return Shape(channels, side, side)
    return Shape(channels, *np.sort(sides, axis=0)[(len(sides) - 1) // 2].tolist())
