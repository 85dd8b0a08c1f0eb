"""How training images are augmented, and the draws for what the back end applies as it gathers a batch."""

import re
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, TypeAdapter

from cnn_mr.descriptions import Count, Description, NonNegative, Positive, Whole
from cnn_mr.graph.calls import Augment
from cnn_mr.graph.tensors import Shape
from cnn_mr.randomness import Draws

_WHOLE = TypeAdapter[int](Annotated[Whole, Field(le=2**20)], config={"defer_build": True})


def _pixels_or_percentage(value: Any) -> int | str:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,9})? ?%", value):
        return value
    try:
        return _WHOLE.validate_python(value)
    except ValueError:
        raise ValueError("should be a number of pixels or a percentage") from None


# A percentage is of the image's shorter side.
Pixels = Annotated[int | str, BeforeValidator(_pixels_or_percentage)]
Share = Annotated[NonNegative, Field(le=1)]


def in_pixels(amount: int | str, shape: Shape) -> int:
    """Rounded down."""
    return amount if isinstance(amount, int) else int(Fraction(amount.rstrip("% ")) * min(shape[1:]) / 100)


def unaugmented(count: int) -> NDArray[np.int32]:
    return np.zeros((count, len(Augment)), np.int32)


class Augmentation(Description):
    """`shift` moves an image by up to that many pixels and repeats its edges. `crop` does so too, but lets in the mean
    colour. `flip` mirrors half the images. `cutout` blanks a square of that side (DeVries and Taylor 2017).

    The other keys come before these, and `transforms.py` applies them on the host. `flip_vertical` turns half the
    images over from top to bottom, and `quarter_turns` turns each by a multiple of 90°.

    With masks, an epoch has `per_tile` crops for each tile. Each is enlarged or shrunk by up to `rescale` times, and
    the share `by_class` of them are placed on a class that is drawn evenly from those in the tile.
    """

    OF_TILES: ClassVar[tuple[str, ...]] = ("per_tile", "rescale", "by_class")

    shift: Pixels = 0
    crop: Pixels = 0
    flip: bool = False
    cutout: Pixels = 0
    resized_crop: Share = 0.0
    rotate: Annotated[NonNegative, Field(le=180)] = 0.0
    jitter: Share = 0.0
    mixup: Share = 0.0
    flip_vertical: bool = False
    quarter_turns: bool = False
    per_tile: Annotated[Count, Field(le=10_000)] = 1
    rescale: Annotated[Positive, Field(ge=1, le=2)] = 1.0
    by_class: Share = 0.0

    @property
    def transforms(self) -> bool:
        return any((self.resized_crop, self.rotate, self.jitter, self.mixup))

    def resolved(self, shape: Shape) -> Self:
        return self.changed(**{name: in_pixels(amount, shape) for name, amount in self if isinstance(amount, str)})

    def draw(self, count: int, shape: Shape, shifts: Draws, others: Draws) -> NDArray[np.int32]:
        drawn = unaugmented(count)
        shift, crop, cutout = (in_pixels(amount, shape) for amount in (self.shift, self.crop, self.cutout))
        crops = others.integers(crop, 2 * count).reshape(-1, 2)
        drawn[:, [Augment.DOWN, Augment.RIGHT]] = shifts.integers(shift, 2 * count).reshape(-1, 2) + crops
        drawn[:, [Augment.BLANK_ROWS, Augment.BLANK_COLUMNS]] = crops
        drawn[:, Augment.MIRROR] = others.below(1 + self.flip, count)
        drawn[:, Augment.HOLE_TOP] = others.below(shape.height, count) - cutout // 2
        drawn[:, Augment.HOLE_LEFT] = others.below(shape.width, count) - cutout // 2
        drawn[:, Augment.HOLE_SIZE] = cutout
        drawn[:, Augment.SEED] = others.below(2**31, count)
        return drawn
