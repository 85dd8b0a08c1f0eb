"""How a matrix product is cut into blocks. It follows from the shapes alone, so the device cannot change the bits."""

import math
from functools import cache
from typing import NamedTuple

# About two for each multiprocessor of a large GPU.
ENOUGH_BLOCKS = 256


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
    ],
}


def splits_for(sizes: Sizes, tiling: Tiling, blocks: int = ENOUGH_BLOCKS) -> int:
    """Enough to make that many blocks, if each then has some work. A second launch costs about three stretches."""
    tiles, stretches = tiling.tiles(sizes), math.ceil(sizes.terms / tiling.depth)
    if stretches <= 8 or 2 * tiles > blocks:
        return 1
    return math.ceil(stretches / max(2, math.ceil(stretches / (blocks // tiles))))


@cache
def choose(sizes: Sizes) -> tuple[Tiling, int]:
    """The tiling and the number of splits with the least estimated time."""

    def cost(choice: tuple[Tiling, int]) -> float:
        tiling, splits = choice
        rows, columns, depth = tiling[:3]
        stretches = math.ceil(math.ceil(sizes.terms / depth) / splits)
        block = stretches * depth * (rows * columns + 64 * (rows + columns)) + 64 * rows * columns
        return math.ceil(tiling.tiles(sizes) * splits / 132) * block + (splits > 1) * 1e6

    return min(((tiling, splits_for(sizes, tiling)) for tiling in TILINGS[sizes.value_bytes]), key=cost)
