"""Reads a mask's file a window at a time, as the values that it has, whether those are numbers or colours."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags

from cnn_mr.datasets.addresses import Address, contents_at
from cnn_mr.datasets.levels import AS_STORED, Levels
from cnn_mr.datasets.masks.regions import COLOUR, Value
from cnn_mr.datasets.masks.tiles import WINDOW, Box
from cnn_mr.datasets.pixels import Opened, Target, open_picture, opened
from cnn_mr.datasets.rasters import TOO_MANY_PIXELS, Raster, png_depth, turned
from cnn_mr.datasets.scaling import Unfit
from cnn_mr.storage import Local
from cnn_mr.storage.extents import Extent

if TYPE_CHECKING:
    from cnn_mr.datasets.windows import LargePicture

# What NaN and negative numbers become. It is always ignored.
NO_VALUE = -1
# Marks the masks that `predict` writes, whose values are classes' numbers.
SOFTWARE = "cnn-mr"
_BLACK_AND_WHITE = np.array([0, 255])

Values = NDArray[Any]
# A file's content, its path, or what is wrong with it.
File = Path | bytes | str


class Fault(Exception):
    """What is wrong with a pair of a picture and its mask: the file's name, the cause, and a remedy if one is known."""

    def __init__(self, shown: str, cause: str, remedy: str = "Fix or remove it") -> None:
        super().__init__(shown, cause, remedy)


class Window(NamedTuple):
    """If the `values` are indices, the `palette` has the value of each one's colour."""

    values: Values
    palette: Values | None = None


class OpenMask(NamedTuple):
    """`read` gives the windows of some boxes in turn. One that `is_turned` was set upright by its own EXIF tag."""

    sides: tuple[int, int]
    read: Callable[[Sequence[Box]], Iterable[Window]]
    is_jpeg: bool = False
    is_predicted: bool = False
    is_turned: bool = False

    @classmethod
    def of(cls, whole: Window) -> "OpenMask":
        """Its values are [band][row][column]."""

        def read(boxes: Sequence[Box]) -> Iterator[Window]:
            return (Window(_values_of(whole.values[:, *box.slices]), whole.palette) for box in boxes)

        return cls((whole.values.shape[1], whole.values.shape[2]), read)


def by_windows(address: Address, levels: Levels, held: ExitStack) -> "LargePicture | None":
    """The TIFF there, if it is larger than a window and can be read by windows."""
    from cnn_mr.datasets.windows import open_large

    large = held.enter_context(open_large(address, levels)) if isinstance(address, Local | Extent) else None
    return large if large and max(large.height, large.width) > WINDOW else None


def whole_file(address: Address) -> File:
    return next(contents_at([address]))


def open_mask(address: Address, shown: str, file: File | None, held: ExitStack) -> OpenMask:
    """Without its `file`, it may be large."""
    if file is None and (large := by_windows(address, AS_STORED, held)):
        sides, is_predicted = (large.height, large.width), large.software == SOFTWARE
        return OpenMask(sides, lambda boxes: map(_window_of, large.rasters(boxes)), is_predicted=is_predicted)
    mask = opened(whole_file(address) if file is None else file, Target(channels=4), _decoded)
    if mask == TOO_MANY_PIXELS:
        raise Fault(shown, TOO_MANY_PIXELS, "Save it as a tiled TIFF, which is read a window at a time")
    if isinstance(mask, str):
        raise Fault(shown, mask)
    return mask


def orientation_of(content: bytes) -> int:
    """EXIF's number."""
    with suppress(Exception), open_picture(content) as image:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def value_of(colour: Value) -> Value:
    """A grey colour is its level."""
    return colour & 255 if colour >= COLOUR and (colour - COLOUR) == (colour & 255) * 0x010101 else colour


def _window_of(raster: Raster) -> Window:
    palette = None if raster.palette is None else _values_of(raster.palette.T[:, None])[0]
    return Window(_values_of(raster.values), palette)


def _decoded(picture: Opened, content: bytes) -> OpenMask:
    if isinstance(picture, Raster):
        return OpenMask.of(Window(picture.values))._replace(is_turned=orientation_of(content) != 1)
    palette, values = None, np.atleast_3d(np.asarray(picture))
    if picture.mode in ("P", "PA"):
        shown = picture.copy().crop((0, 0, 256, 1))
        shown.putdata(range(256))
        palette, values = _values_of(np.asarray(shown.convert("RGB")).transpose(2, 0, 1))[0], values[..., :1]
    elif picture.mode == "1":
        palette, values = _BLACK_AND_WHITE, (values != 0).astype(np.uint8)
    elif picture.mode == "L" and picture.format == "PNG" and (depth := png_depth(content)) < 8:
        palette = np.arange(0, 256, step := 255 // (2**depth - 1))  # Pillow stretches them to 8 bits.
        values = values // step
    elif picture.mode not in ("L", "LA", "RGB", "RGBA"):
        values = np.asarray(picture.convert("RGB"))
    orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
    mask = OpenMask.of(Window(turned(values.transpose(2, 0, 1), orientation), palette))
    is_predicted = SOFTWARE in (picture.info.get("Software"), picture.getexif().get(ExifTags.Base.Software))
    is_jpeg = picture.format in ("JPEG", "MPO")
    return mask._replace(is_jpeg=is_jpeg, is_predicted=is_predicted, is_turned=orientation != 1)


def _values_of(bands: Values) -> Values:
    """One for each pixel."""
    if len(bands) > 4:
        raise Unfit(f"has {len(bands)} bands, but a mask has one, or colours")
    if len(bands) in (2, 4):
        bands = _without_alpha(bands[:-1], bands[-1])
    if len(bands) == 1 or (bands == bands[0]).all():
        return _whole_numbers(bands[0])
    red, green, blue = (bands >> 8 if bands.dtype == np.uint16 else _whole_numbers(bands)).astype(np.int64)
    return np.asarray(np.where((red == green) & (green == blue), red, COLOUR + (red << 16 | green << 8 | blue)))


def _without_alpha(colours: Values, alpha: Values) -> Values:
    """What is transparent is 0. Where the colours say nothing, alpha is the mask."""
    least, most = alpha.min(), alpha.max()
    is_plain = (colours == colours[0, 0, 0]).all()
    if least == most and (not is_plain or most >= 255):
        return colours
    if is_plain or not colours[:, alpha > 0].any():
        return np.asarray(alpha[None])
    return np.where(alpha > 0, colours, 0)


def _whole_numbers(values: Values) -> Values:
    if values.dtype.kind == "u" and values.dtype.itemsize < 4:
        return values
    with np.errstate(invalid="ignore"):
        values = np.where((values >= 0) & (values < COLOUR - 1), values, np.int64(NO_VALUE))
    if values.dtype.kind == "f" and (fractions := values[values != np.rint(values)]).size:
        raise Unfit(f"has values such as {fractions[0]:.3g}, which are not whole numbers, as a resized mask does")
    return values.astype(np.int64)
