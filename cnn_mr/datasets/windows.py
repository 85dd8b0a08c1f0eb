"""Reads a TIFF of any size a window at a time, wherever it lies."""

import io
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from cnn_mr.datasets import tiffs
from cnn_mr.datasets.addresses import Address
from cnn_mr.datasets.levels import MAX_BANDS, Levels
from cnn_mr.datasets.masks.tiles import WINDOW, Box
from cnn_mr.datasets.pixels import MAX_FILE_BYTES, damage, is_tiff
from cnn_mr.datasets.rasters import MAX_PIXELS, Raster
from cnn_mr.datasets.scaling import Unfit, Values, chosen_bands
from cnn_mr.datasets.segments import Page, Segment, contents_of
from cnn_mr.datasets.source import Images
from cnn_mr.errors import Error
from cnn_mr.storage import Local
from cnn_mr.storage.extents import Extent, ExtentFile, InMemory

# The most that a strip or a tile may unpack to, and the values of the boxes that are read together.
SEGMENT_BYTES, GROUP_BYTES = 2**26, 2**27
# What one read of the file's directories fetches.
HEADER_BYTES = 2**16
# A side that is longer than a window is overviewed in stretches of this many pixels.
PATCH = 128
MAX_SIDE = 2**21
_REMEDY = "save it as an upright, tiled TIFF, as `gdal_translate -co TILED=YES` or `vips tiffsave --tile` does"


class LargePicture:
    """`bands` counts alpha too. A `palette` is [index][colour].

    What is wrong with the file is raised as `Unfit`.
    """

    def __init__(self, file: Extent, tiff: tifffile.TiffFile, parts: list[Any], levels: Levels) -> None:
        self._file, self._first = file, parts[0].keyframe
        self.bands, self.georeference = tiffs.bands_of(parts), tiffs.georeference(self._first.tags)
        self.software = self._first.software
        self.height, self.width = tiffs.shape_of(parts[0])[1:]
        self._type = np.result_type(*(series.dtype for series in parts))
        is_ordinary = tiffs.is_left_to_pillow(tiff, parts)
        self.palette = _palette(self._first) if is_ordinary else None
        self._colours = _greys(self._first, levels) if is_ordinary and self.palette is None else self.palette
        self._pages = list(_pages(parts))
        self._overview = cache(self._read_overview)
        wanted = levels.bands if self.bands > 1 else ()
        if not wanted and self.bands > MAX_BANDS + 1:
            chosen_bands(np.empty((0, self.bands)), levels)
        self._wanted = sorted({min(band, self.bands) - 1 for band in wanted} or range(self.bands))
        if self._first.samplesperpixel == self.bands:  # The last may be alpha.
            self._wanted = sorted({*self._wanted, self.bands - 1})
        if max(page.end for page in self._pages) > file.size:
            raise OSError("image file is truncated")
        if any(max(page.segment_bytes, page.largest_stored // 2) > SEGMENT_BYTES for page in self._pages):
            pieces = "tiles" if self._first.is_tiled else "compressed strips"
            raise Unfit(f"is too large to read whole, and its {pieces} are too large to read one by one: {_REMEDY}")

    def rasters(self, boxes: Iterable[Box]) -> Iterator[Raster]:
        """Boxes that follow each other are read together. Bands that the levels leave out are zeros."""
        for values in self._values(boxes):
            yield self._raster(values)._replace(overview=self._overview)

    def close(self) -> None:
        self._overview.cache_clear()

    def _raster(self, values: Values) -> Raster:
        return tiffs.as_raster(values, self._first)._replace(palette=self._colours)

    def _read_overview(self) -> Raster:
        """The picture itself if it fits a window, and else a mosaic of patches from all over it."""
        rows, columns = _stretches(self.height), _stretches(self.width)
        patches = self._values(Box(top, left, high, wide) for (top, high), (left, wide) in product(rows, columns))
        values = np.zeros((self.bands, min(self.height, WINDOW), min(self.width, WINDOW)), self._type)
        for (row, column), patch in zip(np.ndindex(len(rows), len(columns)), patches, strict=True):
            place = Box(row * PATCH, column * PATCH, *patch.shape[1:])
            values[self._wanted, *place.slices] = patch[self._wanted]
        return self._raster(values)

    def _values(self, boxes: Iterable[Box]) -> Iterator[Values]:
        group, held = list[Box](), 0
        for box in boxes:
            size = box.height * box.width * len(self._wanted) * self._type.itemsize
            if group and held + size > GROUP_BYTES:
                yield from self._read(group)
                group, held = [], 0
            group.append(box)
            held += size
        yield from self._read(group)

    def _read(self, boxes: list[Box]) -> Iterator[Values]:
        # The system gives memory only to the bands that are written.
        windows = [np.zeros((self.bands, box.height, box.width), self._type) for box in boxes]
        readers: dict[Segment, list[int]] = defaultdict(list)
        for (number, box), page in product(enumerate(boxes), self._pages):
            for segment in page.segments(box, self._wanted):
                readers[segment].append(number)
        with _as_unfit():
            if not all(segment.size for segment in readers):
                for window in windows:
                    window[self._wanted] = self._first.nodata
            for segment, content in contents_of(self._file, [segment for segment in readers if segment.size]):
                values = segment.values(content)
                for number in readers[segment]:
                    self._paste(values, segment, windows[number], boxes[number])
        while windows:
            yield windows.pop(0)

    def _paste(self, values: Values, segment: Segment, window: Values, box: Box) -> None:
        top, left = max(box.top, segment.box.top), max(box.left, segment.box.left)
        bottom = min(box.top + box.height, segment.box.top + segment.box.height)
        right = min(box.left + box.width, segment.box.left + segment.box.width)
        shared = Box(top, left, bottom - top, right - left)
        source, target = shared.within(segment.box).slices, shared.within(box).slices
        for band in self._wanted:
            if 0 <= band - segment.band < len(values):
                window[band][target] = values[band - segment.band][source]


@contextmanager
def open_large(address: Address | Path | bytes, levels: Levels) -> Iterator[LargePicture | None]:
    """None unless it is a TIFF that can be read by windows. One that is also too large to read whole is `Unfit`."""
    # tifffile's objects and the picture are in cycles, so what is large is let go of here.
    with ExitStack() as held:
        picture = None
        if file := _extent(address, held):
            # The stream has no name, so that OME's metadata leads to no other file.
            stream = held.enter_context(io.BufferedReader(ExtentFile(file), HEADER_BYTES))
            if is_tiff(stream.peek(4)) and (picture := _opened(file, stream, levels)):
                held.callback(picture.close)
        yield picture


def _extent(address: Address | Path | bytes, held: ExitStack) -> Extent | None:
    if isinstance(address, bytes):
        return Extent(held.enter_context(closing(InMemory(address))), 0, len(address))
    if isinstance(address, Local | Path):
        place = address if isinstance(address, Local) else Local(address)
        with suppress(OSError, ValueError):  # Reading it whole will say what is wrong.
            if stat.S_ISREG((status := place.path.stat()).st_mode):
                place.path.open("rb").close()
                return Extent(place, 0, status.st_size)
    return address if isinstance(address, Extent) else None


def _opened(file: Extent, stream: IO[bytes], levels: Levels) -> LargePicture | None:
    fits = file.size <= MAX_FILE_BYTES
    try:
        with _as_unfit():
            tiff = tifffile.TiffFile(stream)
            if not len(tiff.pages):
                raise OSError("the file is truncated before its first page")
            _, height, width = tiffs.shape_of((parts := tiffs.largest(tiff))[0])
            fits &= height * width <= MAX_PIXELS and sum(series.nbytes for series in parts) <= tiffs.MAX_BYTES
            tiffs.check_one_picture(tiff, parts, levels)
            for series in parts:
                _check_windows(series)
            return LargePicture(file, tiff, parts, levels)
    except Unfit:
        if fits:
            return None
        raise


@contextmanager
def _as_unfit() -> Iterator[None]:
    try:
        yield
    except (Unfit, Error):
        raise
    except Exception as error:  # The decoders have no common type of error.
        raise Unfit(damage(error)) from error


def _check_windows(series: Any) -> None:
    tiffs.check_readable(series)
    page, (_, height, width) = series.keyframe, tiffs.shape_of(series)
    if not 0 < min(height, width) <= max(height, width) <= MAX_SIDE:
        raise Unfit(f"is {width:,} × {height:,} pixels, but a side must be from 1 to {MAX_SIDE:,}")
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    is_indexed = page.photometric == PHOTOMETRIC.PALETTE and page.samplesperpixel == 1
    obstacles = {
        "it is stored turned": page.tags.valueof(tiffs.ORIENTATION) in range(2, 9),
        "its pages are not its bands": (1, height, width) != page.shaped[1:4],
        "its colours are not grey or RGB": not (page.photometric in tiffs.PLAIN or is_jpeg or is_indexed),
        "its values have different numbers of bits": isinstance(page.bitspersample, tuple),
    }
    if obstacle := next((text for text, applies in obstacles.items() if applies), None):
        raise Unfit(f"is too large to read whole, and cannot be read by windows since {obstacle}: {_REMEDY}")


def _pages(parts: list[Any]) -> Iterator[Page]:
    band = 0
    for series in parts:
        first, listed = series.keyframe, list(series.pages)
        for number in range(tiffs.shape_of(series)[0] // first.samplesperpixel):
            if number >= len(listed) and series.dataoffset:  # Past 4 GB, ImageJ describes only its first page.
                yield Page(first, band, number * first.nbytes)
            elif number >= len(listed) or listed[number] is None:
                raise Unfit("lacks some of the pages that its metadata lists")
            else:
                yield Page(listed[number], band)
            band += first.samplesperpixel


def _palette(page: Any) -> Images | None:
    return (page.colormap.T >> 8).astype(np.uint8) if page.photometric == PHOTOMETRIC.PALETTE else None


def _greys(page: Any, levels: Levels) -> Images | None:
    """Pillow brings greys of 2 or 4 bits to 8, and makes three bands of them if bands are chosen."""
    bits = page.bitspersample if page.bitspersample > 1 else 8
    if page.samplesperpixel > 1 or (bits == 8 and not levels.changes_bytes):
        return None
    greys = np.arange(2**bits) * 255 // (2**bits - 1)
    # Where zero is white, a raster has the highest values of a byte.
    greys = np.pad(greys, (256 - len(greys), 0)) if page.photometric == PHOTOMETRIC.MINISWHITE else greys
    return np.repeat(greys.astype(np.uint8)[:, None], 3 if levels.changes_bytes else 1, axis=1)


def _stretches(side: int) -> list[tuple[int, int]]:
    """Each one's start and length. They start where tiles usually do."""
    if side <= WINDOW:
        return [(0, side)]
    return [(int(start) * PATCH, PATCH) for start in np.linspace(0, side // PATCH - 1, WINDOW // PATCH).round()]
