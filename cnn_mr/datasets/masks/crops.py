"""Takes a crop of a tile at about its own scale. The picture and its mask are moved, turned and mirrored together."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.masks.tiles import IGNORED, Box
from cnn_mr.datasets.pixels import layers_of, planes_of
from cnn_mr.datasets.source import Images
from cnn_mr.datasets.transforms import jittered, turn_by
from cnn_mr.randomness import Draws

# Pixels that are looked at to find one of a class.
_SPACING = 2


class Decoded(NamedTuple):
    """A tile's window as [channel][row][column], and the classes of its core."""

    planes: Images
    core: Box
    classes: Images


class Crop(NamedTuple):
    """Each draw is from −1 to 1. With none, it is the middle of the core, as it is."""

    down: float = 0
    right: float = 0
    scale: float = 0
    angle: float = 0
    brightness: float = 0
    contrast: float = 0
    colour: float = 0
    mirror: float = 0
    over: float = 0
    turns: float = -1
    by_class: float = 1
    which_class: float = 0
    which_pixel: float = 0

    @classmethod
    def drawn(cls, draws: Draws, count: int) -> list["Crop"]:
        return list(map(cls._make, draws.uniform(1, count * len(cls._fields)).reshape(count, -1).tolist()))

    def of(self, tile: Decoded, inputs: Inputs, augmentation: Augmentation) -> tuple[Images, Images]:
        """Its pixels and its mask. Outside the picture it has the mean colour, and outside the core it is ignored."""
        (channels, height, width), core = inputs.shape, tile.core
        stretch = 1 + (augmentation.rescale - 1) * abs(self.scale)
        step = round((stretch if self.scale > 0 else 1 / stretch) * 2**8) / 2**8
        cos, sin = (step * part for part in turn_by(augmentation.rotate * self.angle))
        top, left = self._corner(tile, augmentation, height * step, width * step)
        y, x = top + height * step / 2, left + width * step / 2
        reach = math.ceil((abs(cos) + abs(sin)) * max(height, width) / 2) + 2

        def taken(layer: Image.Image, at: tuple[int, int], how: Image.Resampling, fill: tuple[int, ...]) -> Image.Image:
            across = cos, sin, x - at[1] - (cos * width + sin * height) / 2
            down = -sin, cos, y - at[0] + (sin * width - cos * height) / 2
            return layer.transform((width, height), Image.Transform.AFFINE, (*across, *down), how, fillcolor=fill)

        at = max(0, int(core.top + y) - reach), max(0, int(core.left + x) - reach)
        layers = layers_of(tile.planes[:, at[0] : at[0] + 2 * reach, at[1] : at[1] + 2 * reach])
        fills, origin = iter(mean_colour(inputs).tolist()), (at[0] - core.top, at[1] - core.left)
        for number, layer in enumerate(layers):
            layer = taken(layer, origin, Image.Resampling.BILINEAR, tuple(next(fills) for _ in layer.getbands()))
            layers[number] = jittered(layer, augmentation.jitter, (self.brightness, self.contrast, self.colour))
        mask = np.asarray(taken(Image.fromarray(tile.classes), (0, 0), Image.Resampling.NEAREST, (IGNORED,)))
        return self._posed(planes_of(layers, channels), augmentation), self._posed(mask, augmentation)

    def _corner(self, tile: Decoded, augmentation: Augmentation, height: float, width: float) -> tuple[int, int]:
        """In the core. Its middle is drawn evenly, so that edges are seen nearly as often as the rest."""
        core, (down, right) = tile.core, ((draw + 1) / 2 for draw in (self.down, self.right))
        top, left = down * core.height - height / 2, right * core.width - width / 2
        if (self.by_class + 1) / 2 < augmentation.by_class and (pixel := self._pixel_of_a_class(tile.classes)):
            top, left = pixel[0] - (0.1 + 0.8 * down) * height, pixel[1] - (0.1 + 0.8 * right) * width
        return _inside(top, height, core.height), _inside(left, width, core.width)

    def _pixel_of_a_class(self, classes: Images) -> tuple[int, int] | None:
        """Each class that the tile has is as likely as any other."""
        spaced = classes[::_SPACING, ::_SPACING]
        if not len(present := np.flatnonzero(np.bincount(spaced.ravel())[:IGNORED])):
            return None
        pixel = _one_of(np.flatnonzero(spaced == _one_of(present, self.which_class)), self.which_pixel)
        return pixel // spaced.shape[1] * _SPACING, pixel % spaced.shape[1] * _SPACING

    def _posed(self, planes: Images, augmentation: Augmentation) -> Images:
        planes = np.rot90(planes, int(2 * (self.turns + 1)) * augmentation.quarter_turns, (-2, -1))
        planes = planes[..., ::-1] if augmentation.flip and self.mirror > 0 else planes
        return planes[..., ::-1, :] if augmentation.flip_vertical and self.over > 0 else planes


def mean_colour(inputs: Inputs) -> Images:
    return np.asarray(np.clip(np.rint(inputs.mean), 0, 255), np.uint8)


def _one_of(values: NDArray[np.intp], draw: float) -> int:
    return int(values[int((draw + 1) / 2 * len(values))])


def _inside(start: float, length: float, side: int) -> int:
    """A crop that is the larger of the two has the core inside it."""
    low, high = sorted((0, side - length))
    return math.floor(min(max(start, low), high))
