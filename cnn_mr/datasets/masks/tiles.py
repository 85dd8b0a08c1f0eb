"""How a picture is cut into tiles. Training, scoring and prediction all cut it alike, whatever the machine."""

from itertools import pairwise, product
from typing import NamedTuple

# A network sees a tile's margin, but answers only for its core. With a margin of 128, seams show.
CORE, MARGIN = 1024, 192
WINDOW = CORE + 2 * MARGIN
# The class of a pixel that is neither learnt nor scored. All others are below it.
IGNORED = 255


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def within(self, other: "Box") -> "Box":
        """As seen from the other's corner."""
        return self._replace(top=self.top - other.top, left=self.left - other.left)


class Tile(NamedTuple):
    """The `window` is the `core` with as much of a margin as the picture has."""

    window: Box
    core: Box


def tiles_of(height: int, width: int) -> list[Tile]:
    """Row by row. The cores cover the picture, and begin at multiples of CORE. One that fits a window is one tile."""
    return [
        Tile(*(Box(rows.start, columns.start, len(rows), len(columns)) for rows, columns in zip(*pair, strict=True)))
        for pair in product(_spans(height), _spans(width))
    ]


def _spans(side: int) -> list[tuple[range, range]]:
    """Each window and its core. The last core takes in what would only be its margin."""
    edges = [0, *(range(CORE, side - MARGIN, CORE) if side > WINDOW else ()), side]
    return [(range(max(0, a - MARGIN), min(side, b + MARGIN)), range(a, b)) for a, b in pairwise(edges)]
