"""Turns a picture into the bytes that a network takes. `prepare` and `predict` both go through here."""

import io
import logging
import math
import os
import re
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from cnn_mr.datasets.appearance import OutOfRange, opaque, upright
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.datasets.source import MAX_IMAGE_VALUES, Images
from cnn_mr.datasets.stream import block_samples
from cnn_mr.errors import Error
from cnn_mr.process_wide import WhileNeeded

log = logging.getLogger(__name__)

# Resampling and rounding leave an image of 0 to 1 a little outside that range.
OVERSHOOT = 0.25
DARK = 24
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 2**29
TOO_LARGE = f"is past the limit of {MAX_FILE_BYTES:,} bytes"
# Each may hold a few copies of a whole picture.
MAX_THREADS = 8
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# With JPEG XL, which is named as unreadable rather than passed over.
_SUFFIX = re.compile(r"\.(jpe?g?|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|avif|hei[cf]|jxl)$", re.IGNORECASE)


class Target(NamedTuple):
    """What to convert to. None keeps an image's own size, or gives it one channel if it is grey and three if not.

    `bits` is how many of their 16 the values of deep pictures use.
    """

    size: tuple[int, int] | None = None
    channels: int | None = None
    resizing: Resizing | None = None
    bits: int | None = None

    @classmethod
    def of(cls, inputs: Inputs) -> "Target":
        return cls(inputs.shape[1:], inputs.shape.channels, inputs.resizing, inputs.bits)


# [channel][row][column], or what is wrong with the file, worded to follow its name.
Decoded = Images | str
Item = TypeVar("Item")
Result = TypeVar("Result")


def is_picture(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def is_heic(name: str) -> bool:
    return name.lower().endswith((".heic", ".heif"))


def in_threads(read: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """In order, and only a little ahead of the reader. Pillow decodes outside the interpreter's lock."""
    threads = min(threads, MAX_THREADS)
    with without_pillows_warnings, ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(read, item))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


@contextmanager
def _ignoring_pillow() -> Iterator[None]:
    """`catch_warnings` would also undo what other threads do to the filters meanwhile."""
    warnings.filterwarnings("ignore", module=r"PIL\.(?#cnn-mr)")
    added = [entry for entry in warnings.filters if "cnn-mr" in str(entry[3])]
    try:
        yield
    finally:
        warnings.filters[:] = [entry for entry in warnings.filters if entry not in added]  # type: ignore[index]


# They are of odd metadata, and of sizes that we refuse anyway.
without_pillows_warnings = WhileNeeded(_ignoring_pillow)


def decode_all(files: Iterable[Path | bytes | str], target: Target, threads: int) -> Iterator[Decoded]:
    return in_threads(partial(decode, target=target), files, threads)


def decode(file: Path | bytes | str, target: Target) -> Decoded:
    return opened(file, lambda image, content: fitted(large_enough(image, content, target), target))


def large_enough(image: Image.Image, content: bytes, target: Target) -> Image.Image:
    """Upright. A JPEG can be decoded at a fraction of its size, but a pretrained network was measured without that."""
    if target.size and not target.resizing:
        image.draft(None, (2 * max(target.size),) * 2)
    return upright(image, content, target.bits)


def open_picture(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=(*FORMATS, *(_heic_formats() if _begins_as_heic(content) else ())))


def _begins_as_heic(content: bytes) -> bool:
    return content[4:8] == b"ftyp" and content[8:12] not in (b"avif", b"avis")


@cache
def _heic_formats() -> tuple[str, ...]:
    if not find_spec("pillow_heif"):
        return ()
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF",)


def opened(file: Path | bytes | str, use: Callable[[Image.Image, bytes], Result]) -> Result | str:
    """What `use` makes of the picture and the file's content, or what is wrong with the file, which may be known."""
    content = content_of(file) if isinstance(file, Path) else file
    if isinstance(content, str):
        return content
    try:
        with open_picture(content) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return use(image, content)
    except UnidentifiedImageError:
        if _begins_as_heic(content) and not _heic_formats():
            return "is HEIC, which needs cnn-mr's `heic` extra (pip install pillow-heif)"
        return f"is not a picture in a format that can be read ({', '.join(FORMATS)})" if content else "is empty"
    except OutOfRange as error:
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
        return TOO_LARGE if path.stat().st_size > MAX_FILE_BYTES else path.read_bytes()
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def fitted(image: Image.Image, target: Target) -> Images:
    if target.size:
        image = (target.resizing or Resizing()).applied(image, *target.size)
    return planes_of(image, target.channels)


def planes_of(image: Image.Image, channels: int | None) -> Images:
    if channels:
        image = image.convert("L" if channels == 1 else "RGB")
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return planes[:1] if not channels and (planes == planes[0]).all() else planes


def picture_of(planes: Images) -> Image.Image:
    """A second or fourth channel is alpha."""
    return opaque(Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)))


def converted(blocks: Iterable[Images], target: Target) -> Iterator[Images]:
    step = block_samples(3 * math.prod(target.size or ()))  # Enlarging must not fill the memory.
    for block in blocks:
        yield from (convert_all(block[start : start + step], target) for start in range(0, len(block), step))


def convert_all(images: Images, target: Target) -> Images:
    """Arrays get what their pictures would, but one of the right size is neither resized nor cropped."""
    if target.size in (None, images.shape[2:]):
        if target.channels in (None, images.shape[1]):
            return images
        target = target._replace(size=None)
    target = target._replace(channels=target.channels or (1 if images.shape[1] < 3 else 3))
    return np.stack([fitted(picture_of(image), target) for image in images])


def scale_of(blocks: Iterable[NDArray[Any]], origin: str, bits: int | None = None) -> float:
    """The factor that brings an array's values to bytes. It goes by the whole array, never by one image."""
    least, most, dtype = np.inf, -np.inf, np.dtype("u1")
    for block in blocks:
        if (dtype := block.dtype) == np.uint8:
            return 1
        if dtype.kind not in "buif":
            raise Error(f"{origin} holds values of type {dtype}, not pixels.")
        least, most = np.minimum(least, float(block.min())), np.maximum(most, float(block.max()))
    if bits and dtype.kind in "iu" and dtype.itemsize > 1:
        if least < 0 or most >= 2**bits:
            raise Error(f"{origin} holds values from {least:g} to {most:g}, which --bits {bits} does not allow.")
        return 255 / ((1 << bits) - 1)
    if least >= -OVERSHOOT and most <= 255:
        scale = 255.0 if most <= 1 + OVERSHOOT else 1.0
    elif (dtype.kind, dtype.itemsize) == ("u", 2):
        warn_if_few_bits(origin, math.ceil(most / 257))
        return 1 / 257
    else:
        raise Error(
            f"{origin} holds values from {least:g} to {most:g}.\n"
            "Pixels should be from 0 to 255, from 0 to 1, uint16 or of --bits. cnn-mr does the normalising itself."
        )
    warn_if_dark(origin, round(most * scale))
    return scale


def warn_if_dark(origin: str, brightest: int) -> None:
    if 0 < brightest < DARK:
        log.warning("The brightest pixel of %s is %d of 255. Is it meant to be so dark?", origin, brightest)


def warn_if_few_bits(origin: str, brightest: int) -> None:
    """`brightest` is out of 255, and was stored in 16 bits."""
    if bits := next((bits for bits in (10, 12, 14) if 0 < brightest <= 2 ** (bits - 8)), None):
        log.warning(
            "The brightest pixel of %s is %d of 255, as if only %d of its 16 bits were used. If so, pass --bits %d.",
            *(origin, brightest, bits, bits),
        )


def as_array(images: Any) -> NDArray[Any]:
    """NumPy alone would take a Pillow image's palette indices for its pixels."""
    if isinstance(images, list | tuple):
        images = [as_seen(item) if isinstance(item, Image.Image) else item for item in images]
    return np.asarray(images)


def as_seen(image: Image.Image, bits: int | None = None) -> Image.Image:
    """One that is the caller's, and stays as it is."""
    return opaque(ImageOps.exif_transpose(image), bits)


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
