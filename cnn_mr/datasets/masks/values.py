"""The values that masks have, and whether they can stand for classes at all."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.masks.files import NO_VALUE, Window
from cnn_mr.datasets.masks.regions import COLOUR, Value
from cnn_mr.datasets.source import Images

# In one tile.
MOST_VALUES = 256
SMEARED = (
    "as a JPEG or a mask that was resized smoothly does",
    "Save masks as PNG, and resize them only by the nearest neighbour",
)
# A value is thin if a smaller share of its pixels begin a square of 2×2 that has only that value.
LEAST_SOLID = 0.25
# So many thin values are a smear, if they lie between solid ones that are so far apart.
LEAST_SMEARED, LEAST_GAP = 3, 8
# So many blended pixels in a tile are a smear too, if they are such a share of the changes from pixel to pixel.
LEAST_BLENDED, LEAST_BLENDED_SHARE = 100, 0.01
# A value for each object is suspected if so many masks count from 1 up, one of them at least to the second.
LEAST_COUNTING, LEAST_OBJECTS = 5, 6

# A row for each of a tile's values, in rising order. One that is no palette's index has the colour NO_VALUE.
Tally = NDArray[np.int64]
VALUE, ITS_COLOUR, PIXELS, SOLID = range(4)


class Counted(NamedTuple):
    """Of one mask's file: the pixels that have each value, and those of them that are solid."""

    pixels: Counter[Value]
    solid: Counter[Value]
    is_jpeg: bool = False


def tallied(window: Window) -> tuple[Images, Tally]:
    """Each pixel's row in the tally, if there are few enough."""
    values, palette = window
    if values.dtype.kind == "u":
        present = np.flatnonzero(np.bincount(values.ravel()))
        (rows := np.zeros(present[-1] + 1, np.uint8))[present] = np.arange(len(present))
        numbers = rows[values]
    else:
        present = np.union1d(values[:, 0], values[:, 1:][values[:, 1:] != values[:, :-1]])
        numbers = np.searchsorted(present, values).astype(np.uint8)
    first = numbers[:-1, :-1]
    is_solid = (first == numbers[1:, :-1]) & (first == numbers[:-1, 1:]) & (first == numbers[1:, 1:])
    counts = (np.bincount(part, minlength=len(present)) for part in (numbers.ravel(), first[is_solid]))
    colours = np.full(len(present), NO_VALUE) if palette is None else palette[present]
    return numbers, np.column_stack([present, colours, *counts]).astype(np.int64)


def blend_in(window: Window) -> tuple[Value, Value, Value] | None:
    """Three neighbours that show how smooth resizing has put other classes' numbers along the edges, if it has.

    A thin class may lie between two others too. But it is always the same, and its number need not lie between theirs.
    """
    values, palette = window
    if palette is not None or values.max() >= COLOUR:
        return None
    changes, found = 0, []
    for lines in (values, values.T):
        changes += int(np.count_nonzero(differs := lines[:, 1:] != lines[:, :-1]))
        rows, columns = np.nonzero(differs[:, 1:] & differs[:, :-1])
        found.append([lines[rows, columns + step] for step in range(3)])
    before, middle, after = np.concatenate(found, axis=1, dtype=np.int64)
    low, high = np.minimum(before, after), np.maximum(before, after)
    is_blend = (high - low > 2) & (low < middle) & (middle < high)
    # Sharpening filters overshoot a little.
    stands_out = (middle < low - 1) | (middle > high + 1)
    least = max(LEAST_BLENDED, LEAST_BLENDED_SHARE * changes, int(stands_out.sum()))
    if np.count_nonzero(is_blend) < least:
        return None
    blends = Counter(zip(*(part[is_blend].tolist() for part in (low, middle, high)), strict=True))
    commonest = {(first, last): count for (first, _, last), count in reversed(blends.most_common())}
    return blends.most_common(1)[0][0] if blends.total() - sum(commonest.values()) >= least else None


def named(value: Value, as_colour: bool = False) -> str:
    if value < COLOUR and not (as_colour and value < 256):
        return str(value)
    return f"#{value - COLOUR if value >= COLOUR else value * 0x010101:06x}"


def in_one_encoding(masks: Sequence[Sequence[Tally]], known: Collection[Value]) -> list[list[NDArray[np.int64]]]:
    """For each tile of each mask, its values, with all palettes read either by index or by colour.

    The `known` values are a legend's or a model's.
    """
    plain, indices, is_shuffled = set[Value](), defaultdict[Value, set[Value]](set), False
    for tiles in masks:
        pairs = {(value, colour) for tally in tiles for value, colour in tally[:, [VALUE, ITS_COLOUR]].tolist()}
        plain.update(value for value, colour in pairs if colour == NO_VALUE)
        is_telling = len({colour for _, colour in pairs}) == len(pairs)
        for value, colour in (pair for pair in pairs if pair[1] != NO_VALUE):
            is_shuffled |= is_telling and bool(indices[colour]) and value not in indices[colour]
            indices[colour].add(value)
    colours, numbers = set(indices) - {0}, set().union(*indices.values()) - {0}
    if is_shuffled or any(value >= COLOUR for value in known) or len(colours & {*known}) > len(numbers & {*known}):
        is_by_colour = True
    elif len(plain & colours) > len(plain & numbers) and plain - {0} <= colours:
        # Other files have the palettes' colours as such.
        index_of = {colour: min(own) for colour, own in indices.items()}
        return [[_by_index(tally, index_of) for tally in tiles] for tiles in masks]
    else:
        is_by_colour = any(value >= COLOUR for value in plain) or len(plain & colours) > len(plain & numbers)
    column = ITS_COLOUR if is_by_colour else VALUE
    return [[tally[:, VALUE if tally[0, ITS_COLOUR] == NO_VALUE else column] for tally in tiles] for tiles in masks]


def _by_index(tally: Tally, index_of: dict[Value, Value]) -> NDArray[np.int64]:
    values = tally[:, VALUE]
    return values if tally[0, ITS_COLOUR] != NO_VALUE else np.array([index_of.get(v, v) for v in values.tolist()])


def counted(tallies: Iterable[Tally], values: Iterable[NDArray[np.int64]], is_jpeg: bool) -> Counted:
    mask = Counted(Counter(), Counter(), is_jpeg)
    for tally, own in zip(tallies, values, strict=True):
        for value, pixels, solid in zip(own.tolist(), *tally[:, [PIXELS, SOLID]].T.tolist(), strict=True):
            mask.pixels[value] += pixels
            mask.solid[value] += solid
    return mask


def total(counts: Iterable[Counter[Value]]) -> Counter[Value]:
    sums = Counter[Value]()
    for count in counts:
        sums.update(count)
    return sums


def smeared(masks: Sequence[Counted], known: Collection[Value]) -> Iterator[tuple[int, list[Value]]]:
    """The masks whose edges have values of their own, and those values.

    Classes may be thin too, as cracks and lanes are. But those are few, `known`, or numbered like the others.
    """
    pixels, solid = total(mask.pixels for mask in masks), total(mask.solid for mask in masks)
    thin = {value for value in pixels if solid[value] < LEAST_SOLID * pixels[value]} - {NO_VALUE}
    bounds = np.array(sorted({0, 255, COLOUR, *known, *pixels.keys() - thin}))
    for number, mask in enumerate(masks):
        odd = sorted(thin.intersection(mask.pixels).difference([0, 255, *known]))
        if mask.is_jpeg and odd:
            yield number, odd
        elif len(odd) >= LEAST_SMEARED and 2 * sum(mask.pixels[value] for value in odd) < mask.pixels.total():
            between = [value for value in odd if value >= COLOUR or _is_in_a_gap(value, bounds, odd[-1])]
            if len(between) >= LEAST_SMEARED:
                yield number, between


def _is_in_a_gap(value: Value, bounds: NDArray[np.int64], highest: Value) -> bool:
    """255 may be a mark for what is ignored, far above the classes' numbers."""
    low, high = bounds[np.searchsorted(bounds, value) - 1 :][:2].tolist()
    return bool(high - low >= LEAST_GAP and high != COLOUR and (high != 255 or highest >= 128))


def count_objects(masks: Sequence[Counted], ignored: Collection[Value]) -> bool:
    """Whether each numbers its own objects from 1, as it would hardly do with classes."""
    numbers = [own for mask in masks if (own := mask.pixels.keys() - {0, NO_VALUE, *ignored})]
    if len(numbers) < LEAST_COUNTING or any(max(own) != len(own) for own in numbers):
        return False
    sizes = Counter(map(len, numbers))
    return max(sizes) >= LEAST_OBJECTS and len(sizes) >= 4 and 2 * sizes[max(sizes)] < len(numbers)
