"""Reads the TIFFs of microscopes, satellites and thermal cameras, and stores photographs of many bands."""

import io
import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, DATATYPE, EXTRASAMPLE, PHOTOMETRIC

from cnn_mr.datasets.levels import MAX_BANDS, Levels
from cnn_mr.datasets.rasters import MAX_PIXELS, TOO_MANY_PIXELS, Raster, turned
from cnn_mr.datasets.scaling import Unfit, Values
from cnn_mr.datasets.source import Images

# It would print remarks on odd metadata.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

MAX_PAGES, MAX_BYTES = 8192, 2**29
# Nodes are sent only the codecs for these, and what is read must not depend on the runner.
COMPRESSIONS = {
    COMPRESSION[name]
    for name in ("NONE", "LZW", "PACKBITS", "DEFLATE", "ADOBE_DEFLATE", "ZSTD", "LZMA", "JPEG", "LERC")
}
PLAIN = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB
# tifffile's letters for the axes of one picture: rows, columns, samples, channels, and pages that have no description.
_OF_A_PICTURE = set("YXSCQI")
ORIENTATION, NO_DATA = 274, 42113
# A GeoTIFF's scale, tie points and transformation, its keys with their numbers and texts, and a satellite's RPCs.
_GEOREFERENCE = 33550, 33922, 34264, 34735, 34736, 34737, 50844

# As tifffile writes one: its code, type, count and value, and that it is for the first page alone.
Tag = tuple[int, int, int, Any, bool]


def sides_of(file: Path | bytes) -> tuple[int, int]:
    """The height and the width, once it is upright."""
    with _opened(file) as tiff:
        [series, *_] = largest(tiff)
        sides = shape_of(series)[1:]
        return sides[::-1] if series.keyframe.tags.valueof(ORIENTATION) in (5, 6, 7, 8) else sides


def read(content: bytes, levels: Levels) -> Raster | None:
    """None for one page of grey or colour in 8 bits, or of inks or a palette, which are left to Pillow."""
    with _opened(content) as tiff:
        if not len(tiff.pages):
            raise OSError("the file is truncated before its first page")
        if not tiff.pages.first.is_imagej and len(tiff.pages) == 1 and _is_ordinary(tiff.pages.first):
            return None
        if is_left_to_pillow(tiff, parts := largest(tiff)):
            return None
        _check_size(parts, len(content))
        check_one_picture(tiff, parts, levels)
        return as_raster(np.concatenate(list(map(_planes, parts))), parts[0].keyframe)


def georeference(tags: Any) -> list[Tag]:
    """The tags that place a picture on the earth. They would be wrong for one that has been turned upright."""
    found = [] if tags.valueof(ORIENTATION) in range(2, 9) else [tags[code] for code in _GEOREFERENCE if code in tags]
    # The keys point into the text, which tifffile's own value has stripped.
    return [
        (tag.code, tag.dtype, tag.count, tag.astuple()[3] if tag.dtype == DATATYPE.ASCII else tag.value, True)
        for tag in found
    ]


def marks_of(content: bytes) -> tuple[float | None, list[Tag]]:
    """The value that stands for no data, and the georeference."""
    with _opened(content) as tiff:
        return no_data_of(tiff.pages.first), georeference(tiff.pages.first.tags)


def encoded(planes: Images) -> bytes:
    options: dict[str, Any] = {"compression": "zlib", "predictor": True, "metadata": None, "software": False}
    tifffile.imwrite(file := io.BytesIO(), planes, photometric="minisblack", planarconfig="separate", **options)
    return file.getvalue()


def _opened(file: Path | bytes) -> tifffile.TiffFile:
    """From a stream with no name, so that OME's metadata leads to no other file."""
    return tifffile.TiffFile(io.BytesIO(file.read_bytes() if isinstance(file, Path) else file))


def is_left_to_pillow(tiff: tifffile.TiffFile, parts: list[Any]) -> bool:
    page = parts[0].keyframe
    return bands_of(parts) == page.samplesperpixel and page.offset == tiff.pages.first.offset and _is_ordinary(page)


def bands_of(parts: list[Any]) -> int:
    return sum(shape_of(series)[0] for series in parts)


def _is_ordinary(page: Any) -> bool:
    if page.photometric not in PLAIN:
        return bool(page.photometric != PHOTOMETRIC.PALETTE or page.bitspersample <= 8)
    samples = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    return bool(page.dtype in (np.uint8, np.bool_) and page.samplesperpixel == samples)


def largest(tiff: tifffile.TiffFile) -> list[Any]:
    """The series of pages in the full size. Smaller ones are thumbnails, or the levels of a pyramid."""
    if len(tiff.pages) > MAX_PAGES:
        raise Unfit(f"has {len(tiff.pages):,} pages, past the limit of {MAX_PAGES:,}")
    pictures = [series for series in tiff.series if not series.keyframe.is_mask]
    sides = max((shape_of(series)[1:] for series in pictures), key=math.prod)
    return [series for series in pictures if shape_of(series)[1:] == sides]


def _rows_and_columns(series: Any) -> tuple[int, int]:
    """Their axes. Given rows, columns and a few bands, tifffile makes a page of each row."""
    is_by_rows = series.kind == "shaped" and series.axes == "QYX" and series.shape[2] < min(series.shape[:2])
    if is_by_rows and (series.shape[2] <= MAX_BANDS or series.shape[0] == series.shape[1]):
        return 0, 1
    return series.axes.index("Y"), series.axes.index("X")


def shape_of(series: Any) -> tuple[int, int, int]:
    height, width = (series.shape[axis] for axis in _rows_and_columns(series))
    return math.prod(series.shape) // max(1, height * width), height, width


def _planes(series: Any) -> Values:
    values: Values = series.asarray(maxworkers=1).reshape(series.shape)
    return np.moveaxis(values, _rows_and_columns(series), (-2, -1)).reshape(shape_of(series))


def check_readable(series: Any) -> None:
    if series.dtype.kind not in "buif":
        raise Unfit(f"holds values of type {series.dtype}, not pixels")
    if (compression := series.keyframe.compression) not in COMPRESSIONS:
        name = getattr(compression, "name", compression)
        raise Unfit(f"is compressed with {name}, which cannot be read: save it with deflate or LZW")


def _check_size(parts: list[Any], file_bytes: int) -> None:
    if math.prod(shape_of(parts[0])[1:]) > MAX_PIXELS:
        raise Unfit(TOO_MANY_PIXELS)
    for series in parts:
        check_readable(series)
    values = sum(max(math.prod(series.shape), math.prod(series.keyframe.chunks)) for series in parts)
    if values * max(series.dtype.itemsize for series in parts) > MAX_BYTES:
        raise Unfit(f"unpacks to more than the limit of {MAX_BYTES:,} bytes")
    for page in (page for series in parts for page in series.pages):
        if page is None:
            raise Unfit("lacks some of the pages that its metadata lists")
        if any(start + size > file_bytes for start, size in zip(page.dataoffsets, page.databytecounts, strict=False)):
            raise OSError("image file is truncated")


def check_one_picture(tiff: tifffile.TiffFile, parts: list[Any], levels: Levels) -> None:
    """Pages may be channels. Slices, moments or pages in colour may as well be several pictures."""
    page, sizes, bands = parts[0].keyframe, parts[0].sizes, bands_of(parts)
    if bands == page.samplesperpixel or levels.bands:
        return
    others = [
        name
        for (name, size), axis in zip(sizes.items(), parts[0].axes, strict=True)
        if size > 1 and axis not in _OF_A_PICTURE
    ]
    is_plain = page.samplesperpixel == 1 and page.bitspersample > 1
    if others or not is_plain or (tiff.is_ome and len(parts) > 1):
        first = ",".join(map(str, range(1, page.samplesperpixel + 1)))
        raise Unfit(
            f"has {bands // page.samplesperpixel:,} pages{f' (along {others[0]})' if others else ''}, which may be "
            f"one picture's channels or several pictures: take the first with --bands {first}, or list more of its "
            f"{bands:,} bands"
        )


def _last_sample(page: Any) -> int | None:
    """OpenCV writes alpha without the tag that says so."""
    if page.extrasamples:
        return int(page.extrasamples[-1])
    return EXTRASAMPLE.UNASSALPHA if (page.photometric, page.samplesperpixel) == (PHOTOMETRIC.RGB, 4) else None


def no_data_of(page: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(page.tags.valueof(NO_DATA))
    return None


def as_raster(values: Values, page: Any) -> Raster:
    no_data, white = no_data_of(page), 0
    if values.dtype == np.bool_:
        values = values * np.uint8(255)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        white = (
            2 ** max(8, page.bitspersample) - 1 if values.dtype.kind == "u" else -1 if values.dtype.kind == "i" else 1
        )
        values, no_data = white - values, None if no_data is None else white - no_data
    last = _last_sample(page) if len(values) == page.samplesperpixel else None
    return Raster(
        turned(values, page.tags.valueof(ORIENTATION)),
        "claimed" if last == EXTRASAMPLE.UNASSALPHA else "premultiplied" if last == EXTRASAMPLE.ASSOCALPHA else None,
        no_data,
        white,
        truncated=page.photometric == PHOTOMETRIC.RGB and values.dtype == np.uint16,
    )
