"""Arrays that lie in files, and are read only in the part that is needed."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.storage.extents import Extent, ExtentWriter, read_extents

BLOCK_BYTES = 2**21


@dataclass(frozen=True, eq=False)
class StoredArray:
    """Its bytes are the `extents`, end to end. Indexing its first axis reads nothing, and `np.asarray` reads it."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    extents: tuple[Extent, ...]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, index: int | slice) -> "StoredArray":
        rows, row_bytes = range(len(self))[index], self.nbytes // max(1, len(self))
        if isinstance(rows, int):
            return StoredArray(self.dtype, self.shape[1:], self._between(rows * row_bytes, (rows + 1) * row_bytes))
        extents = self._between(rows.start * row_bytes, rows.stop * row_bytes)
        return StoredArray(self.dtype, (len(rows), *self.shape[1:]), extents)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if len(self.extents) == 1 and self.nbytes <= BLOCK_BYTES and not copy:
            return np.frombuffer(self.extents[0].read(), self.dtype).reshape(self.shape)
        array = np.empty(self.shape, self.dtype)
        flat = array.reshape(-1).view(np.uint8)
        for start in range(0, self.nbytes, BLOCK_BYTES):
            done = start
            for content in read_extents(self._between(start, start + BLOCK_BYTES)):
                flat[done : done + len(content)] = np.frombuffer(content, np.uint8)
                done += len(content)
        return array

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((extent.size for extent in self.extents), initial=0))

    def _between(self, start: int, stop: int) -> tuple[Extent, ...]:
        cut, number = [], bisect_right(self._starts, start) - 1
        while start < min(stop, self.nbytes):
            extent, skipped = self.extents[number], start - self._starts[number]
            cut.append(Extent(extent.file, extent.start + skipped, min(extent.size - skipped, stop - start)))
            start, number = start + cut[-1].size, number + 1
        return tuple(cut)


AnyArray = NDArray[Any] | StoredArray


def blocks_of(array: AnyArray) -> Iterator[tuple[tuple[int | slice, ...], NDArray[Any]]]:
    """Its values in order, a few MB at a time, each block with its index."""
    if array.nbytes <= BLOCK_BYTES or not array.shape:
        yield (), np.asarray(array, order="C")
    elif rows := BLOCK_BYTES // (array.nbytes // len(array)):
        for part in (slice(start, start + rows) for start in range(0, len(array), rows)):
            yield (part,), np.asarray(array[part], order="C")
    else:
        for row in range(len(array)):
            yield from (((row, *index), block) for index, block in blocks_of(array[row]))


def stored(array: AnyArray, writer: ExtentWriter) -> StoredArray:
    return StoredArray(array.dtype, array.shape, _merged(writer.add(block) for _, block in blocks_of(array)))


def concatenated(parts: Sequence[AnyArray]) -> AnyArray:
    if len(parts) == 1:
        return parts[0]
    return _joined(parts, (sum(map(len, parts)), *parts[0].shape[1:]))


def stacked(rows: Sequence[AnyArray]) -> AnyArray:
    return _joined(rows, (len(rows), *rows[0].shape))


def _joined(parts: Sequence[AnyArray], shape: tuple[int, ...]) -> AnyArray:
    in_files = [part for part in parts if isinstance(part, StoredArray)]
    if len(in_files) < len(parts):
        return np.concatenate(list(map(np.asarray, parts))).reshape(shape)
    return StoredArray(parts[0].dtype, shape, _merged(extent for part in in_files for extent in part.extents))


def _merged(extents: Iterable[Extent]) -> tuple[Extent, ...]:
    merged: list[Extent] = []
    for extent in (extent for extent in extents if extent.size):
        if merged and (merged[-1].file, merged[-1].start + merged[-1].size) == extent[:2]:
            merged[-1] = merged[-1]._replace(size=merged[-1].size + extent.size)
        else:
            merged.append(extent)
    return tuple(merged)
