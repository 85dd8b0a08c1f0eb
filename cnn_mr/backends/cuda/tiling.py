"""How a matrix product is cut into blocks. It follows from the shapes alone, so the device cannot change the bits."""

import itertools
import math
from functools import cache
from typing import NamedTuple

# Every GPU gets the cuts that suit an H100. The rates are estimates, which `make gpu-check ONLY=tiles` can test.
MULTIPROCESSORS, SHARED_BYTES = 132, 224 * 1024
# What one multiprocessor does in a microsecond. Multiplications are by the bytes of a value.
MULTIPLICATIONS, BYTES_LOADED, BYTES_STORED = {2: 2.2e6, 4: 1.7e5}, 9e4, 2.5e4
# In microseconds.
LAUNCH, BLOCK_WAITS, STRETCH_WAITS = 2.0, 1.0, 0.15


class Sizes(NamedTuple):
    """`phases` products of this size, whose operands have that many bytes a value."""

    rows: int
    columns: int
    terms: int
    value_bytes: int
    phases: int = 1


class Tiling(NamedTuple):
    """The parameters of `Tiling` in kernels/product.cuh."""

    rows: int
    columns: int
    depth: int
    warps_down: int
    warps_across: int
    stages: int

    @property
    def threads(self) -> int:
        return 32 * self.warps_down * self.warps_across

    def tiles(self, sizes: Sizes) -> int:
        return sizes.phases * math.ceil(sizes.rows / self.rows) * math.ceil(sizes.columns / self.columns)

    def shared_bytes(self, sizes: Sizes) -> int:
        """Enough for the stages, whichever way their tiles lie, and afterwards for the results."""
        stage = sum(side * self.depth * sizes.value_bytes + 16 * max(side, self.depth) for side in self[:2])
        return max(self.stages * stage, 4 * self.rows * (self.columns + 8))


# By the bytes of a value, largest first.
TILINGS = {
    2: [
        Tiling(128, 128, 32, 2, 2, 3),
        Tiling(128, 64, 32, 2, 2, 3),
        Tiling(64, 128, 32, 2, 2, 3),
        Tiling(64, 64, 64, 2, 2, 3),
        Tiling(128, 32, 32, 4, 1, 3),
        Tiling(32, 32, 64, 2, 2, 3),
    ],
    4: [
        Tiling(128, 64, 16, 4, 1, 3),
        Tiling(64, 128, 16, 2, 2, 3),
        Tiling(64, 64, 16, 2, 2, 3),
        Tiling(128, 32, 16, 4, 1, 3),
        Tiling(32, 32, 32, 2, 2, 3),
        Tiling(64, 16, 32, 4, 1, 3),
        Tiling(16, 32, 32, 2, 2, 3),
        Tiling(64, 8, 32, 4, 1, 3),
        Tiling(16, 16, 32, 2, 2, 3),
    ],
}


def choices(sizes: Sizes) -> list[tuple[Tiling, int]]:
    """Each tiling whole, and with the terms split so that there are about so many blocks for each multiprocessor."""
    found = []
    for tiling, blocks in itertools.product(TILINGS[sizes.value_bytes], (0, 1, 2, 4)):
        stretches = math.ceil(sizes.terms / tiling.depth)
        each = math.ceil(stretches / max(1, blocks * MULTIPROCESSORS // tiling.tiles(sizes)))
        found.append((tiling, math.ceil(stretches / max(2, each))))
    return list(dict.fromkeys(found))


def microseconds(sizes: Sizes, tiling: Tiling, splits: int) -> float:
    """An estimate. Blocks that share a multiprocessor add up their work, and hide each other's waiting."""
    rows, columns, depth = tiling[:3]
    stretches = math.ceil(math.ceil(sizes.terms / depth) / splits)
    multiplying = rows * columns / MULTIPLICATIONS[sizes.value_bytes]
    work = stretches * depth * (multiplying + (rows + columns) * sizes.value_bytes / BYTES_LOADED)
    work += 4 * min(rows, sizes.rows) * min(columns, sizes.columns) / BYTES_STORED
    blocks = math.ceil(tiling.tiles(sizes) * splits / MULTIPROCESSORS)
    together = min(8, SHARED_BYTES // tiling.shared_bytes(sizes))
    waiting = math.ceil(blocks / together) * (BLOCK_WAITS + stretches * STRETCH_WAITS)
    shares = 4 * sizes.phases * sizes.rows * sizes.columns * splits
    return blocks * work + waiting + (splits > 1) * (LAUNCH + shares / MULTIPROCESSORS / BYTES_STORED)


@cache
def choose(sizes: Sizes) -> tuple[Tiling, int]:
    return min(choices(sizes), key=lambda choice: microseconds(sizes, *choice))
