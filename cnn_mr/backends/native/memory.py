"""Aligned arrays. Touching fresh memory can take as long as a training step, so buffers pass from task to task."""

import math
import weakref
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

CACHE_LINE = 64
# The C library keeps smaller blocks by itself.
LEAST_KEPT = 2**25

# At most one block, which no back end is using.
_spare: list[NDArray[np.uint8]] = []


def aligned_zeros(count: int, dtype: str) -> NDArray[Any]:
    """A kernel may read, but not use, a register's worth past the end."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype)


def lent_to(owner: object, counts: Sequence[int]) -> list[NDArray[np.float32]]:
    """Arrays of these lengths, which may hold anything. They must not be used once their `owner` has gone."""
    if 4 * sum(counts) < LEAST_KEPT:
        return [aligned_zeros(count, "float32") for count in counts]
    # Buffers that began a multiple of 4 KB apart would compete for the same sets of the cache.
    ends = list(accumulate((math.ceil(4 * count / 4096) * 4096 + 5 * CACHE_LINE for count in counts), initial=0))
    block = _taken(ends[-1])
    weakref.finalize(owner, _keep, block)
    return [block[start:stop].view(np.float32) for start, stop in pairwise(ends)]


def release() -> None:
    """Give the spare block back to the system."""
    _spare.clear()


def _taken(size: int) -> NDArray[np.uint8]:
    try:
        if len(block := _spare.pop()) >= size:
            return block
        del block
    except IndexError:
        pass
    return aligned_zeros(size, "uint8")


def _keep(block: NDArray[np.uint8]) -> None:
    """Each step is atomic, so that a block which another thread has taken meanwhile is never put back."""
    with suppress(IndexError):
        block = max(block, _spare.pop(), key=len)
    _spare.append(block)
    del _spare[1:]
