"""Thumbnails of a few grey values, which stand for pictures when near copies are sought, and how far apart two are.

Every sum is of whole numbers that floats hold exactly, so no machine or BLAS gives another result.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.source import Images

SIDE = 12
# Of each side, at each end. A shift or a frame fills it with something else.
MARGIN = 0.045
# In grey levels. With less between its darkest and brightest part a picture is blank, and nothing's near copy.
LEAST_CONTRAST = 6
# Shifts and stretches are tried in steps of a thumbnail's pixel divided by the first, up to the second.
STEPS, MOST_STEPS = 32, 28
PIXELS_AT_ONCE = 2**17

# [picture][row][column], each stretched from 0 to 255, or all 0 if blank.
Thumbnails = NDArray[np.uint8]
Floats = NDArray[np.float64]
BLANK: Thumbnails = np.zeros((1, SIDE, SIDE), np.uint8)
NO_THUMBNAILS = BLANK[:0]


def thumbnails_of(images: Images) -> Thumbnails:
    """Of [picture][channel][row][column]. Grey gives the same in one channel as in three."""
    count, channels, height, width = images.shape
    if count > (step := max(1, PIXELS_AT_ONCE // (height * width))):
        return np.concatenate([thumbnails_of(images[start : start + step]) for start in range(0, count, step)])
    if channels == 3:
        grey = images[:, 0] * np.uint16(5) + images[:, 1] * np.uint16(9) + images[:, 2] * np.uint16(2)
    else:
        grey = images.sum(axis=1, dtype=np.uint32)
    return _stretched(
        _shrinking(height) @ grey.astype(np.float64) @ _shrinking(width).T, 16 if channels == 3 else channels
    )


def part_of_thumbnail(values: NDArray[Any], top: int, left: int, height: int, width: int) -> Floats:
    """Of a window of a picture with that height and width. It has one band or three, of whole numbers up to 2¹⁶."""
    weights = (5, 9, 2) if len(values) == 3 else (16,)
    grey = sum(band * np.float64(weight) for band, weight in zip(values, weights, strict=True))
    down, across = _shrinking(height)[:, top:][:, : values.shape[1]], _shrinking(width)[:, left:][:, : values.shape[2]]
    return np.asarray(down @ grey @ across.T)


def thumbnail_of_parts(parts: Sequence[Floats]) -> Thumbnails:
    """Of windows that cover a picture."""
    return _stretched(np.sum(parts, axis=0)[None], 16)


def _stretched(small: Floats, weight: int) -> Thumbnails:
    small -= small.min(axis=(1, 2), keepdims=True)
    contrast = small.max(axis=(1, 2), keepdims=True)
    contrast[contrast < LEAST_CONTRAST * weight * 2**32] = np.inf
    return np.asarray(np.rint(small / contrast * 255), np.uint8)


class Gatherer:
    """Makes the thumbnails of pictures that come one by one. Small ones of one shape wait, to be shrunk together."""

    def __init__(self) -> None:
        self._waiting, self._made = list[Images](), [NO_THUMBNAILS]

    def add(self, image: Images) -> None:
        waiting = self._waiting
        if waiting and (image.shape != waiting[0].shape or len(waiting) * image.size > PIXELS_AT_ONCE):
            self._shrink()
        self._waiting.append(image)

    def finished(self) -> Thumbnails:
        if self._waiting:
            self._shrink()
        return np.concatenate(self._made)

    def _shrink(self) -> None:
        self._made.append(thumbnails_of(np.stack(self._waiting)))
        self._waiting = []


@lru_cache(maxsize=256)
def _shrinking(length: int) -> Floats:
    """[thumbnail's pixel][picture's pixel]: bells that add up to 2¹⁶, wide enough for a shift to change little."""
    step = length * (1 - 2 * MARGIN) / SIDE
    centres = length * MARGIN + (np.arange(SIDE) + 0.5) * step
    offsets = (np.arange(length) + 0.5 - centres[:, None]) / max(1.7 * step, 1)
    bells = np.rint(np.square(np.maximum(1 - np.square(offsets), 0)) * 2**16)
    margin = round(length * MARGIN)
    bells[:, :margin] = bells[:, length - margin :] = 0
    ends = np.rint(np.cumsum(bells, axis=1) / bells.sum(axis=1, keepdims=True) * 2**16)
    return np.asarray(np.diff(ends, axis=1, prepend=0))


def are_plain(thumbnails: Thumbnails) -> NDArray[np.bool_]:
    """Whether each shows a shape on an even background.

    Then a third of it is flat, or it is black or white in two corners, or in a row's worth of pixels.
    """
    values, bare = thumbnails.astype(np.int16), np.stack([thumbnails <= 2, thumbnails >= 253])
    steps = np.abs(values[:, 1:, 1:] - values[:, :-1, :-1]) + np.abs(values[:, 1:, :-1] - values[:, :-1, 1:])
    is_bare = (bare[..., :: SIDE - 1, :: SIDE - 1].sum(axis=(2, 3)) >= 2) | (bare.sum(axis=(2, 3)) >= SIDE)
    return np.asarray((3 * (steps <= 8).sum(axis=(1, 2)) > (SIDE - 1) ** 2) | is_bare.any(axis=0))


def distances(first: Thumbnails, second: Thumbnails, alignments: int = 5) -> Floats:
    """For each pair, 1 less the correlation of their gradients, once they are shifted and stretched onto each other.

    That is Lucas and Kanade's method, in which each of the two moves half the way.
    """
    pair = first.astype(np.float64), second.astype(np.float64)
    steps = np.zeros((2, 2, len(first)), np.intp)  # [axis][shift, stretch][pair]
    a, b = (_normalised(thumbnails[:, 1:-1, 1:-1]) for thumbnails in pair)
    for _ in range(alignments):
        steps = np.clip(steps + _steps_between(a, b), -MOST_STEPS, MOST_STEPS)
        a, b = _moved(pair[0], steps), _moved(pair[1], -steps)
    a, b = (np.concatenate([np.diff(x, axis=1), np.diff(x, axis=2).transpose(0, 2, 1)], axis=1) for x in (a, b))
    # With their square roots, one bold object does not hide that the backgrounds differ. The 30 keeps noise down.
    a, b = (np.rint(x * 32 / np.sqrt(np.abs(x) + 30)) for x in (a, b))
    return 1 - _dot(a, b) / np.maximum(np.sqrt(_dot(a, a) * _dot(b, b)), 1)


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("nij,nij->n", a, b))


def _normalised(values: Floats) -> Floats:
    centred = values - np.rint(np.einsum("nij->n", values) / (SIDE - 2) ** 2)[:, None, None]
    return np.asarray(np.rint(centred * (2**12 / np.maximum(np.sqrt(_dot(centred, centred)), 1))[:, None, None]))


def _steps_between(a: Floats, b: Floats) -> NDArray[np.intp]:
    """A step of least squares for each axis alone. It is cut from 2 to 1.4 times, since the other axis moves too."""
    error, both, found = (b - a)[:, 1:-1, 1:-1], a + b, []
    places = np.arange(5 - SIDE, SIDE - 4, 2.0)  # Twice the distance from the centre.
    down, across = both[:, 2:, 1:-1] - both[:, :-2, 1:-1], both[:, 1:-1, 2:] - both[:, 1:-1, :-2]
    for slope, kept in (down, "ni"), (across, "nj"):
        squares, products = (np.einsum(f"nij,nij->{kept}", slope, other) for other in (slope, error))
        s0, s1, s2 = squares.sum(axis=1) + 2**14, squares @ places, squares @ places**2 + 2**20
        p0, p1 = products.sum(axis=1), products @ places
        scale = 1.4 * STEPS / (s0 * s2 - s1 * s1)
        found.append([(p0 * s2 - p1 * s1) * scale, (p1 * s0 - p0 * s1) * scale * (SIDE - 3)])
    return np.asarray(np.rint(found), np.intp)


def _moved(thumbnails: Floats, steps: NDArray[np.intp]) -> Floats:
    down, across = (_moving()[shift + MOST_STEPS, stretch + MOST_STEPS] for shift, stretch in steps)
    return _normalised(down @ thumbnails @ across.transpose(0, 2, 1))


@cache
def _moving() -> Floats:
    """[shift][stretch][inner pixel][pixel]: Catmull-Rom's weights, which add up to 2⁷."""
    steps, inner = np.arange(-MOST_STEPS, MOST_STEPS + 1) / STEPS, np.arange(1, SIDE - 1)
    return np.stack([_cubic(inner + shift + steps[:, None] * np.linspace(-1, 1, len(inner))) for shift in steps])


def _cubic(places: Floats) -> Floats:
    x = np.abs(np.clip(places, 0, SIDE - 1)[..., None] - np.arange(SIDE))
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))
    sums = np.cumsum(weights, axis=-1)
    return np.asarray(np.diff(np.rint(sums / sums[..., -1:] * 2**7), axis=-1, prepend=0))
