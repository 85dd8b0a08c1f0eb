"""Pictures of any size, which a data set keeps encoded. Any crop or size can then be taken from them."""

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ExifTags, Image

from cnn_mr.datasets.levels import BY_FORMAT
from cnn_mr.datasets.metadata import PNG, without_metadata
from cnn_mr.datasets.pixels import (
    FORMATS,
    Opened,
    Target,
    decode,
    is_heic,
    is_tiff,
    open_picture,
    planes_of,
    seen,
    without_pillows_warnings,
)
from cnn_mr.datasets.rasters import Raster
from cnn_mr.datasets.resizing import LEAST_SIDE
from cnn_mr.datasets.source import Images
from cnn_mr.graph.tensors import Shape

USUAL_SIDE = 224
# Larger pictures are shrunk to this once, so that no epoch decodes millions of pixels that it then throws away.
SHORT_SIDE, LONG_SIDE = 512, 2048
QUALITY = 95
STRIP_ROWS = 64
# Pillow's decoders of these give the same bytes on every x86 processor.
KEPT_FORMATS, KEPT_BYTES = ("JPEG", "MPO", "PNG"), 2**20


class Photograph(NamedTuple):
    """`content` is a file's bytes, with no metadata, and `planes` its pixels. `shape` is that before any shrinking."""

    content: Images
    shape: Shape
    planes: Images


def share_kept(picture: Opened) -> float:
    """Of each side."""
    return min(1, SHORT_SIDE / min(picture.size), LONG_SIDE / max(picture.size))


def as_stored(picture: Opened, content: bytes, target: Target, is_tile: bool = False) -> Photograph:
    """In the bands and the range of the `target`, and in 8 bits. A tile is never shrunk."""
    share, sides = 1 if is_tile else share_kept(picture), None
    if isinstance(picture, Image.Image):
        is_plain = picture.format in KEPT_FORMATS
        if picture.format in ("JPEG", "MPO"):
            sides = upright_sides(picture)
            picture.draft(None, (max(1, int(picture.width * share)), max(1, int(picture.height * share))))
    else:
        is_plain = content.startswith(PNG) and target.levels.is_usual and not target.levels.bands
    layers = seen(picture, target)
    height, width = sides or layers[0].size[::-1]
    if share < 1:
        size = max(1, round(width * share)), max(1, round(height * share))
        layers = [layer.resize(size, Image.Resampling.BICUBIC) for layer in layers]
    planes = planes_of(layers, None if len(layers) == 1 else target.channels)
    is_quick = len(content) <= KEPT_BYTES or (is_tile and not content.startswith(PNG))
    is_kept = is_plain and share == 1 and is_quick and len(layers) == 1
    bare = without_metadata(content) if is_kept else b""
    if is_kept and (bare != content or isinstance(picture, Raster)):  # A tag may have turned it.
        is_kept = np.array_equal(decode(bare, Target(levels=BY_FORMAT)), planes)
    stored = bare if is_kept else _as_tile(planes) if is_tile else _encoded(layers, planes, is_shrunk=share < 1)
    return Photograph(np.frombuffer(stored, np.uint8), Shape(len(planes), height, width), planes)


def _as_tile(planes: Images) -> bytes:
    """Training decodes a whole tile for each crop, and this takes a third of a PNG's time."""
    import tifffile

    options: dict[str, Any] = {"compression": "zstd", "compressionargs": {"level": 1}, "predictor": True}
    options |= {"photometric": "rgb" if len(planes) == 3 else "minisblack", "metadata": None, "software": False}
    if len(planes) > 1:
        options["planarconfig"] = "contig" if len(planes) == 3 else "separate"
    values = planes.transpose(1, 2, 0) if len(planes) == 3 else planes if len(planes) > 1 else planes[0]
    tifffile.imwrite(file := io.BytesIO(), values, rowsperstrip=STRIP_ROWS, maxworkers=1, **options)
    return file.getvalue()


def _encoded(layers: list[Image.Image], planes: Images, is_shrunk: bool) -> bytes:
    if len(layers) > 1:
        from cnn_mr.datasets import tiffs

        return tiffs.encoded(planes)
    image, file = layers[0].copy(), io.BytesIO()  # A decoder needs its own `info`.
    image.info.clear()
    if is_shrunk:
        image.save(file, "JPEG", quality=QUALITY, subsampling=0)
    else:
        image.save(file, "PNG")
    return file.getvalue()


def upright_sides(image: Image.Image) -> tuple[int, int]:
    """The height and the width, once it is upright."""
    return image.size if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else image.size[::-1]


def sides_of(files: Iterable[Path | bytes | str]) -> list[tuple[int, int]]:
    """From their headers. Broken ones are passed over here, and reported when they are decoded."""
    found = []
    with without_pillows_warnings:
        for file in files:
            if isinstance(file, bytes) or (isinstance(file, Path) and os.path.isfile(file)):
                with suppress(Exception):
                    found.append(_sides_in(file))
    return found


def _sides_in(file: Path | bytes) -> tuple[int, int]:
    with file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as stream:
        is_a_tiff = is_tiff(stream.read(4))
    if is_a_tiff:
        from cnn_mr.datasets import tiffs

        return tiffs.sides_of(file)
    image: Image.Image
    if isinstance(file, Path) and not is_heic(file.name):
        image = Image.open(file, formats=FORMATS)
    else:
        image = open_picture(file.read_bytes() if isinstance(file, Path) else file)
    with image:
        return upright_sides(image)


def are_large(sides: ArrayLike) -> bool:
    """`sides` has a height and a width for each picture."""
    return bool(np.size(sides) and np.median(np.min(sides, axis=1)) >= LEAST_SIDE)


def usual_shape(channels: int, sides: NDArray[np.int32]) -> Shape:
    """The input of a network that is trained on such pictures from scratch, unless the user chooses one."""
    if are_large(sides):
        side = min(USUAL_SIDE, int(np.median(sides.min(axis=1))))
        return Shape(channels, side, side)
    return Shape(channels, *np.sort(sides, axis=0)[(len(sides) - 1) // 2].tolist())
