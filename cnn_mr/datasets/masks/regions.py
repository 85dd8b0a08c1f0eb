"""A picture's mask as its source gives it, before anything is decoded or drawn."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from cnn_mr.storage import Local
from cnn_mr.storage.extents import Extent

# Of the pixels that no region covers.
BACKGROUND = "background"
# A grey level, a class's number or a palette's index. A colour is COLOUR + 0xRRGGBB.
Value = int
COLOUR = 2**32


class MaskFile(NamedTuple):
    """Its values are classes. If it has a `name`, it is one class's own, and covers the pixels that are not zero."""

    address: Local | Extent | str
    shown: str
    name: str | None = None


class RunLengths(NamedTuple):
    """`runs` has a row (start, length) for each. Pixels count from 0, down each column in turn unless `by_rows`."""

    name: str
    runs: NDArray[Any]
    by_rows: bool = False


class Polygon(NamedTuple):
    """`points` has a row (x, y) for each corner, in pixels or as `shares` of the picture's sides."""

    name: str
    points: NDArray[Any]
    shares: bool = False


class StoredMask(NamedTuple):
    """A data set's tile, packed without its picture. Its values stand for the `names`.

    An ignored value has an empty name. The `thumbnail` is of the whole picture.
    """

    address: Local | Extent | str
    shown: str
    names: tuple[str, ...]
    pixels: tuple[int, ...]
    thumbnail: NDArray[Any]


class Mask(NamedTuple):
    """Either one file without a name, or regions that are drawn over the background in this order.

    `origin` is what messages call it, and no two of a source have the same. The source may state the picture's `size`,
    as a height and a width. A data set has no regions, but a mask that is `stored`.
    """

    origin: str
    regions: tuple[MaskFile | RunLengths | Polygon, ...]
    size: tuple[int, int] | None = None
    stored: StoredMask | None = None


class Legend(NamedTuple):
    """What a source says of its classes.

    It has the `names` in their order. If it has mask files, `values` are those that stand for them, one for each,
    and any other value is ignored. Without names, the classes are the values or the regions that occur.
    """

    names: tuple[str, ...] = ()
    values: tuple[Value, ...] = ()
    origin: str = ""
