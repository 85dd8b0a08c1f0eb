"""Turns a picture into the bytes that a network takes. `prepare` and `predict` both go through here."""

import io
import math
import os
import re
import stat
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

from cnn_mr.datasets.appearance import looks_like_alpha, opaque, upright
from cnn_mr.datasets.levels import AS_STORED, Levels
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.rasters import MAX_PIXELS, TOO_MANY_PIXELS, Raster, png_depth, raster_of
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.datasets.scaling import Unfit, Values, chosen_bands, counted_bands, in_bytes
from cnn_mr.datasets.source import MAX_IMAGE_VALUES, Images
from cnn_mr.datasets.stream import block_samples
from cnn_mr.errors import Error
from cnn_mr.process_wide import WhileNeeded

MAX_FILE_BYTES = 2**29
TOO_LARGE = f"is past the limit of {MAX_FILE_BYTES:,} bytes"
# Each may hold a few copies of a whole picture.
MAX_THREADS = 8
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# With JPEG XL, which is named as unreadable rather than passed over.
_SUFFIX = re.compile(r"\.(jpe?g?|jfif|png|bmp|gif|tiff?|btf|svs|webp|p[bgpn]m|avif|hei[cf]|jxl)$", re.IGNORECASE)


class Target(NamedTuple):
    """What to convert to. None keeps an image's own size, or its own bands. Colours that are all grey are one."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    resizing: Resizing | None = None
    levels: Levels = AS_STORED

    @classmethod
    def of(cls, inputs: Inputs) -> "Target":
        return cls(inputs.shape[1:], inputs.shape.channels, inputs.resizing, inputs.levels)


# A file's content. Pillow has yet to decode its own.
Opened = Image.Image | Raster
# An upright, opaque picture of 8 bits. Pillow holds at most three bands, so any others are grey layers of their own.
Layers = list[Image.Image]
# [channel][row][column], or what is wrong with the file, worded to follow its name.
Decoded = Images | str
Item = TypeVar("Item")
Result = TypeVar("Result")


def is_picture(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def is_named_tiff(name: str) -> bool:
    return name.lower().endswith((".tif", ".tiff", ".btf", ".svs"))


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
    return opened(file, target, lambda picture, _: fitted(large_enough(picture, target), target))


def large_enough(picture: Opened, target: Target) -> Layers:
    """A JPEG can be decoded at a fraction of its size, but a pretrained network was measured without that."""
    if isinstance(picture, Image.Image) and target.size and not target.resizing:
        picture.draft(None, (2 * max(target.size),) * 2)
    return seen(picture, target)


def seen(picture: Opened, target: Target) -> Layers:
    if isinstance(picture, Image.Image):
        return [upright(picture)]
    return layers_of(picture.chosen(target.levels, target.channels).planes(target.levels))


def is_tiff(content: bytes) -> bool:
    return content[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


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


def opened(file: Path | bytes | str, target: Target, use: Callable[[Opened, bytes], Result]) -> Result | str:
    """What `use` makes of the picture and the file's content, or what is wrong with the file, which may be known."""
    content = content_of(file) if isinstance(file, Path) else file
    if isinstance(content, str):
        return content
    try:
        if is_tiff(content):
            from cnn_mr.datasets import tiffs

            if raster := tiffs.read(content, target.levels):
                return use(raster, content)
        with open_picture(content) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            _scale_colour_key(image, content)
            return use(raster_of(image, content, target.levels, target.channels) or image, content)
    except UnidentifiedImageError:
        if _begins_as_heic(content) and not _heic_formats():
            return "is HEIC, which needs cnn-mr's `heic` extra (pip install pillow-heif)"
        return f"is not a picture in a format that can be read ({', '.join(FORMATS)})" if content else "is empty"
    except Unfit as error:
        return str(error)
    except Image.DecompressionBombError:
        return TOO_MANY_PIXELS
    except Exception as error:  # The decoders have no common type of error.
        return damage(error)


def damage(error: Exception) -> str:
    return f"is {'cut short' if 'truncated' in str(error).lower() else 'damaged'} ({error})"


def _scale_colour_key(image: Image.Image, content: bytes) -> None:
    """Pillow brings a PNG's greys of 2 or 4 bits to 8, but not the one that stands for transparent."""
    if image.format == "PNG" and image.mode == "L" and (key := image.info.get("transparency")) is not None:
        top = 2 ** png_depth(content) - 1
        image.info["transparency"] = key * 255 // top if key <= top else key


def content_of(path: Path) -> bytes | str:
    """Or what is wrong."""
    try:
        status = path.stat()  # Only one, since for a small picture such calls cost as much as decoding it.
        if not stat.S_ISREG(status.st_mode):
            return "is not a file"
        if status.st_size > MAX_FILE_BYTES:
            return TOO_LARGE
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except (OSError, ValueError) as error:
        if os.path.islink(path) and not os.path.exists(path):
            return f"is a link to {path.readlink()}, which cannot be found"
        is_absent = isinstance(error, FileNotFoundError | NotADirectoryError | ValueError)
        return "does not exist" if is_absent else f"cannot be read ({getattr(error, 'strerror', error)})"


def fitted(layers: Layers, target: Target) -> Images:
    if target.size:
        layers = [(target.resizing or Resizing()).applied(layer, *target.size) for layer in layers]
    return planes_of(layers, target.channels)


def planes_of(layers: Layers, channels: int | None) -> Images:
    if len(layers) > 1 or channels not in (None, 1, 3):
        planes = np.concatenate([np.atleast_3d(np.asarray(layer)).transpose(2, 0, 1) for layer in layers])
        if channels in (None, len(planes)):
            return planes
        remedy = ": choose them with --bands" if len(planes) > channels else ""
        raise Unfit(f"has {counted_bands(len(planes))}, but {channels} are wanted{remedy}".replace(" 1 are", " 1 is"))
    image = layers[0].convert("L" if channels == 1 else "RGB") if channels else layers[0]
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return planes[:1] if not channels and (planes == planes[0]).all() else planes


def layers_of(planes: Images) -> Layers:
    colours = [Image.fromarray(planes[:3].transpose(1, 2, 0))] if len(planes) >= 3 else []
    return colours + [Image.fromarray(plane) for plane in planes[3 * len(colours) :]]


def bytes_of(block: Values, levels: Levels, origin: str) -> Images:
    """An array's chosen bands."""
    with naming(origin):
        return in_bytes(chosen_bands(block, levels), levels)


@contextmanager
def naming(origin: str) -> Iterator[None]:
    try:
        yield
    except Unfit as error:
        raise Error(f"{origin} {error}.") from error


def converted(blocks: Iterable[Images], target: Target, origin: str) -> Iterator[Images]:
    for block in blocks:
        step = block_samples(max(3, block.shape[1]) * math.prod(target.size or ()))  # Enlarging must not fill memory.
        with naming(origin):
            yield from (convert_all(block[start : start + step], target) for start in range(0, len(block), step))


def convert_all(images: Images, target: Target) -> Images:
    """Arrays get what their pictures would, but one of the right size is neither resized nor cropped."""
    if target.size in (None, images.shape[2:]):
        if target.channels in (None, images.shape[1]):
            return images
        target = target._replace(size=None)
    target = target._replace(channels=target.channels or images.shape[1])
    return np.stack([fitted(layers_for(image, target.channels), target) for image in images])


def layers_for(planes: Images, channels: int | None) -> Layers:
    """Of an array's sample. A second or fourth channel that the network has no use for may be alpha."""
    if channels != len(planes) and has_alpha(planes):
        return [opaque(Image.fromarray(planes.transpose(1, 2, 0)))]
    return layers_of(planes)


def has_alpha(planes: Images) -> bool:
    return len(planes) in (2, 4) and looks_like_alpha(planes[-1])


def as_array(images: Any) -> NDArray[Any]:
    """NumPy alone would take a Pillow image's palette indices for its pixels."""
    if isinstance(images, list | tuple):
        images = [_values_of(item) if isinstance(item, Image.Image) else item for item in images]
    return np.asarray(images)


def _values_of(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    return image if image.mode[0] in "IF" else opaque(image)


def as_seen(image: Image.Image, target: Target) -> Layers:
    """One that is the caller's, and stays as it is."""
    image = ImageOps.exif_transpose(image)
    return seen(raster_of(image, b"", target.levels, target.channels) or image, target)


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
