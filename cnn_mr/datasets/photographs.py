"""Pictures of any size, which a data set keeps encoded. Any crop or size can then be taken from them."""

import hashlib
import io
import statistics
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from cnn_mr.datasets.pixels import FORMATS, opened, planes_of, upright, without_pillows_warnings
from cnn_mr.datasets.resizing import LEAST_SIDE
from cnn_mr.datasets.source import Images
from cnn_mr.graph.tensors import Shape

USUAL_SIDE = 224
# Larger pictures are shrunk to this once, so that no epoch decodes millions of pixels that it then throws away.
SHORT_SIDE, LONG_SIDE = 512, 2048
QUALITY = 95
# Pillow's decoders of these give the same bytes on every x86 processor.
KEPT_FORMATS, KEPT_BYTES = ("JPEG", "MPO", "PNG"), 2**20
SURVEYED = 1001


class Photograph(NamedTuple):
    """`content` is a file's bytes. `digest` is of the pixels, and the sides are those before any shrinking."""

    content: Images
    digest: str
    channels: int
    height: int
    width: int


def as_stored(file: Path | bytes) -> Photograph | str:
    """Or what is wrong with the file."""
    return opened(file, _stored)


def _stored(image: Image.Image, content: bytes) -> Photograph:
    height, width = _sides(image)
    share = min(1, SHORT_SIDE / min(height, width), LONG_SIDE / max(height, width))
    is_kept = share == 1 and image.format in KEPT_FORMATS and len(content) <= KEPT_BYTES
    image.draft(None, (max(1, int(image.width * share)), max(1, int(image.height * share))))
    image, encoded = upright(image), io.BytesIO()
    if share < 1:
        image = image.resize((max(1, round(width * share)), max(1, round(height * share))), Image.Resampling.BICUBIC)
    planes = np.ascontiguousarray(planes_of(image, None))
    if not is_kept:
        image.info.clear()
        image.save(
            encoded, **{"format": "JPEG", "quality": QUALITY, "subsampling": 0} if share < 1 else {"format": "PNG"}
        )
    digest = hashlib.blake2b(str(planes.shape).encode() + planes.tobytes(), digest_size=16).hexdigest()
    return Photograph(
        np.frombuffer(content if is_kept else encoded.getvalue(), np.uint8), digest, len(planes), height, width
    )


def _sides(image: Image.Image) -> tuple[int, int]:
    """The height and the width, once it is upright."""
    return image.size if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else image.size[::-1]


def surveyed_sides(paths: Sequence[Path]) -> list[tuple[int, int]]:
    """From the headers of evenly spaced files. Broken ones are passed over here, and reported when they are decoded."""
    found = []
    with without_pillows_warnings():
        for path in filter(Path.is_file, paths[:: -(-len(paths) // SURVEYED) or 1]):
            with suppress(Exception), Image.open(path, formats=FORMATS) as image:
                found.append(_sides(image))
    return found


def are_large(sides: Sequence[tuple[int, int]]) -> bool:
    return bool(sides) and statistics.median(map(min, sides)) >= LEAST_SIDE


def usual_shape(channels: int, sides: Sequence[tuple[int, int]]) -> Shape:
    """The input of a network that is trained on such pictures from scratch, unless the user chooses one."""
    if are_large(sides):
        side = min(USUAL_SIDE, int(statistics.median(map(min, sides))))
        return Shape(channels, side, side)
    return Shape(channels, *(statistics.median_low(own) for own in zip(*sides, strict=True)))
