"""Turns a picture into the bytes that a network takes. `prepare` and `predict` both go through here."""

import io
import logging
import math
import os
import re
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from cnn_mr.datasets.source import MAX_IMAGE_VALUES, Images, Samples
from cnn_mr.datasets.stream import block_samples
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape

log = logging.getLogger(__name__)

# Resampling and rounding leave an image of 0 to 1 a little outside that range.
OVERSHOOT = 0.25
DARK = 24
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 2**29
# Each may hold a few copies of a whole picture.
MAX_THREADS = 8
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# With HEIC and JPEG XL, which are named as unreadable rather than passed over.
_SUFFIX = re.compile(r"\.(jpe?g?|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|avif|hei[cf]|jxl)$", re.IGNORECASE)


class Target(NamedTuple):
    """What to convert to. None keeps an image's own size, or gives it one channel if it is grey and three if not."""

    size: tuple[int, int] | None = None
    channels: int | None = None

    @classmethod
    def of(cls, shape: Shape) -> "Target":
        return cls((shape.height, shape.width), shape.channels)


# [channel][row][column], or what is wrong with the file, worded to follow its name.
Decoded = Images | str


class _OutOfRange(ValueError):
    pass


def is_picture(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def decode_all(files: Iterable[Path | bytes], target: Target, threads: int) -> Iterator[Decoded]:
    """In order, and only a little ahead of the reader. Pillow decodes outside the interpreter's lock."""
    threads = min(threads, MAX_THREADS)
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        warnings.filterwarnings("ignore", module="PIL")  # Of odd metadata, and of sizes that we refuse anyway.
        ahead: deque[Future[Decoded]] = deque()
        for file in files:
            ahead.append(pool.submit(decode, file, target))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def decode(file: Path | bytes, target: Target) -> Decoded:
    content = file if isinstance(file, bytes) else content_of(file)
    if isinstance(content, str):
        return content
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if target.size:  # A JPEG can be decoded at a half, a quarter or an eighth of its size.
                image.draft(None, (2 * max(target.size),) * 2)
            _scale_colour_key(image)
            ImageOps.exif_transpose(image, in_place=True)
            return _converted(_opaque(image), target)
    except UnidentifiedImageError:
        return f"is not a picture in a format that can be read ({', '.join(FORMATS)})" if content else "is empty"
    except _OutOfRange as error:
        return str(error)
    except Image.DecompressionBombError:
        return f"is past the limit of {MAX_PIXELS:,} pixels"
    except Exception as error:  # Pillow's decoders have no common type of error.
        return f"is {'cut short' if 'truncated' in str(error).lower() else 'damaged'} ({error})"


def content_of(path: Path) -> bytes | str:
    """Or what is wrong."""
    try:
        if path.is_symlink() and not os.path.exists(path):
            return f"is a link to {path.readlink()}, which cannot be found"
        if not path.is_file():
            return "is not a file" if path.exists() else "does not exist"
        return (
            f"is past the limit of {MAX_FILE_BYTES:,} bytes"
            if path.stat().st_size > MAX_FILE_BYTES
            else path.read_bytes()
        )
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def _scale_colour_key(image: Any) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that stands for transparent."""
    if image.format == "PNG" and (key := image.info.get("transparency")) is not None:
        match image.tile[0].args:
            case "RGB;16B":
                image.info["transparency"] = tuple(value >> 8 for value in key)
            case "L;2" | "L;4" as stored if key < 2 ** int(stored[-1]):
                image.info["transparency"] = key * 255 // (2 ** int(stored[-1]) - 1)


def _opaque(image: Image.Image) -> Image.Image:
    """8-bit grey or RGB, with white behind what is transparent."""
    if image.mode[0] in "IF":  # Pillow would clip these.
        values, top = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= top:
            raise _OutOfRange(f"has values out of range: in its format they should be from 0 to {top}")
        grey = np.rint(values * np.float32(255 / top)).astype(np.uint8)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    if image.has_transparency_data:
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")


def _converted(image: Image.Image, target: Target) -> Images:
    if target.size:
        image = image.resize(target.size[::-1], Image.Resampling.BILINEAR)
    if target.channels:
        image = image.convert("L" if target.channels == 1 else "RGB")
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return planes[:1] if not target.channels and (planes == planes[0]).all() else planes


def converted(samples: Samples, target: Target) -> Iterator[Images]:
    step = block_samples(3 * math.prod(target.size or ()))  # Enlarging must not fill the memory.
    for block in samples.images():
        yield from (_convert_all(block[start : start + step], target) for start in range(0, len(block), step))


def _convert_all(images: Images, target: Target) -> Images:
    """Arrays get what their pictures would. Where they are converted, a second or fourth channel is alpha."""
    own = Target.of(Shape(*images.shape[1:]))
    if Target(target.size or own.size, target.channels or own.channels) == own:
        return images
    target = target._replace(channels=target.channels or (1 if images.shape[1] < 3 else 3))
    pictures = (Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0)) for image in images)
    return np.stack([_converted(_opaque(picture), target) for picture in pictures])


def scale_of(blocks: Iterable[NDArray[Any]], origin: str) -> float:
    """The factor that brings an array's values to bytes. It goes by the whole array, never by one image."""
    least, most, dtype = np.inf, -np.inf, np.dtype("u1")
    for block in blocks:
        if (dtype := block.dtype) == np.uint8:
            return 1
        if dtype.kind not in "buif":
            raise Error(f"{origin} holds values of type {dtype}, not pixels.")
        least, most = np.minimum(least, float(block.min())), np.maximum(most, float(block.max()))
    if least >= -OVERSHOOT and most <= 255:
        scale = 255.0 if most <= 1 + OVERSHOOT else 1.0
    elif (dtype.kind, dtype.itemsize) == ("u", 2):
        scale = 1 / 257
    else:
        raise Error(
            f"{origin} holds values from {least:g} to {most:g}.\n"
            "Pixels should be from 0 to 255, from 0 to 1, or uint16. cnn-mr does the normalising itself."
        )
    warn_if_dark(origin, round(most * scale))
    return scale


def warn_if_dark(origin: str, brightest: int) -> None:
    if 0 < brightest < DARK:
        log.warning("The brightest pixel of %s is %d of 255. Is it meant to be so dark?", origin, brightest)


def as_array(images: Any) -> NDArray[Any]:
    """NumPy alone would take a Pillow image's palette indices for its pixels."""
    if isinstance(images, list | tuple):
        images = [_opaque(ImageOps.exif_transpose(item)) if isinstance(item, Image.Image) else item for item in images]
    return np.asarray(images)


def parse_size(size: int | str | tuple[int, int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    if not (sides := re.fullmatch(r"([1-9][0-9]{0,8})(?:[xX×]([1-9][0-9]{0,8}))?", text.strip())):
        raise Error(f"--size must be a number or HEIGHTxWIDTH, such as 64 or 32x96, not {text}.")
    height, width = int(sides[1]), int(sides[2] or sides[1])
    if 3 * height * width > MAX_IMAGE_VALUES:
        raise Error(f"--size {text} is past the limit of {MAX_IMAGE_VALUES // 3:,} pixels.")
    return height, width
