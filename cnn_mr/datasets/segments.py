"""The strips or tiles that a TIFF's page is stored in: which of them a box needs, where they lie, and their values."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from tifffile import COMPRESSION

from cnn_mr.datasets.masks.tiles import Box
from cnn_mr.datasets.scaling import Values
from cnn_mr.storage.extents import Extent, read_extents
from cnn_mr.storage.location import Span

# Uncompressed strips past this size are read a row at a time.
RAW_STRIP_BYTES = 2**20
# Stretches this close are read as one, up to a size. A batch of those is read at once.
GAP_BYTES, JOINED_BYTES, BATCH_BYTES = 2**15, 2**22, 2**24


class Segment(NamedTuple):
    """A strip or a tile, whose samples are the picture's bands from `band` on. One that is left out has no size."""

    start: int
    size: int
    page: "Page"
    number: int
    band: int
    box: Box

    def values(self, content: bytes) -> Values:
        """[band][row][column]"""
        layout = self.page.layout
        values, _, _ = layout.decode(content, self.number, jpegtables=self.page.tables, jpegheader=layout.jpegheader)
        return np.asarray(values[0]).transpose(2, 0, 1)


class Page:
    """Its samples are the picture's bands from `band` on. Its pixels lie `shift` bytes after those of `page`."""

    def __init__(self, page: Any, band: int, shift: int = 0) -> None:
        self.layout, self.tables, self._band = page.keyframe, page.jpegtables, band
        self._starts, self._sizes = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
        self._starts += shift
        self._planes, _, self._height, self._width, self._samples = self.layout.shaped
        self._strip_rows = 0
        if self.layout.is_tiled:
            self._rows, self._columns = self.layout.tilelength, self.layout.tilewidth
        else:
            self._rows, self._columns = self.layout.rowsperstrip, self._width
        self._down, self._across = -(-self._height // self._rows), -(-self._width // self._columns)
        if min(len(self._starts), len(self._sizes)) < self._planes * self._down * self._across:
            raise ValueError("it lists too few strips or tiles")
        if not self.layout.is_tiled and self.layout.compression == COMPRESSION.NONE:
            self._cut_into_rows()

    def _cut_into_rows(self) -> None:
        if self.segment_bytes > RAW_STRIP_BYTES:
            self.layout = copy(self.layout)
            self._strip_rows, self._rows, self.layout.rowsperstrip = self._rows, 1, 1
            for cached in ("hash", "decode"):
                vars(self.layout).pop(cached, None)

    @property
    def segment_bytes(self) -> int:
        """Once it is decoded."""
        return int(self._rows * self._columns * self._samples * self.layout.dtype.itemsize)

    @property
    def largest_stored(self) -> int:
        return 0 if self._strip_rows else int(self._sizes.max())

    @property
    def end(self) -> int:
        return int((self._starts + self._sizes)[self._sizes > 0].max(initial=0))

    def segments(self, box: Box, bands: Sequence[int]) -> Iterator[Segment]:
        rows = range(box.top // self._rows, -(-(box.top + box.height) // self._rows))
        columns = range(box.left // self._columns, -(-(box.left + box.width) // self._columns))
        for plane in range(self._planes):
            if any(0 <= band - self._band - plane < self._samples for band in bands):
                for row, column in product(rows, columns):
                    place = Box(row * self._rows, column * self._columns, self._rows, self._columns)
                    yield Segment(*self._stored(plane, row, column), self._band + plane, place)

    def _stored(self, plane: int, row: int, column: int) -> tuple[int, int, "Page", int]:
        if self._strip_rows:
            strip = plane * self._down + row // self._strip_rows
            size = -(-self._width * self._samples * self.layout.bitspersample // 8)
            start, number = self._starts[strip], plane * self._height + row
            return int(start + row % self._strip_rows * size), size * bool(start and self._sizes[strip]), self, number
        number = (plane * self._down + row) * self._across + column
        return int(self._starts[number]), int(self._sizes[number]) * bool(self._starts[number]), self, number


def contents_of(file: Extent, segments: Sequence[Segment]) -> Iterator[tuple[Segment, bytes]]:
    """In the order in which they lie, with few reads and a batch at a time."""
    runs: list[list[Segment]] = []
    spans: list[Span] = []
    for segment in sorted(segments, key=lambda segment: segment.start):
        end = segment.start + segment.size
        if spans and segment.start <= sum(spans[-1]) + GAP_BYTES and spans[-1][1] < JOINED_BYTES:
            spans[-1] = spans[-1][0], max(spans[-1][1], end - spans[-1][0])
            runs[-1].append(segment)
            continue
        if sum(size for _, size in spans) >= BATCH_BYTES:
            yield from _read(file, runs, spans)
            runs, spans = [], []
        runs.append([segment])
        spans.append((segment.start, segment.size))
    yield from _read(file, runs, spans)


def _read(file: Extent, runs: list[list[Segment]], spans: list[Span]) -> Iterator[tuple[Segment, bytes]]:
    contents = read_extents([Extent(file.file, file.start + start, size) for start, size in spans])
    for run, (start, _), content in zip(runs, spans, contents, strict=True):
        yield from ((segment, content[segment.start - start : segment.start - start + segment.size]) for segment in run)
