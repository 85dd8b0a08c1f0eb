"""The augmentation that the host applies: random resized crops, rotation, colour jitter, mixup and quarter turns.

C libraries differ in the last bit of a cosine or a power, so those are rounded before any pixel depends on them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.datasets.source import Images
from cnn_mr.randomness import Draws

WIDEST_CROP = 4 / 3
_BETA_TRIES = 32


@dataclass(frozen=True)
class Transform:
    """One picture's. Each of the `draws` is from −1 to 1."""

    augmentation: Augmentation
    inputs: Inputs
    draws: list[float]

    def applied(self, layers: list[Image.Image]) -> list[Image.Image]:
        """At the input's size. A picture of other bands than grey or colour has several layers."""
        fill = [min(max(round(mean), 0), 255) for mean in self.inputs.mean]
        if len(layers) == 1:
            return [self._applied(layers[0], tuple(fill))]
        first = len(layers[0].getbands())
        return list(map(self._applied, layers, [tuple(fill[:first]), *zip(fill[first:], strict=True)]))

    def _applied(self, picture: Image.Image, fill: tuple[int, ...]) -> Image.Image:
        (_, height, width), resizing = self.inputs.shape, self.inputs.resizing or Resizing()
        area, ratio, down, right, angle, *colours = self.draws
        if least := self.augmentation.resized_crop:
            share, stretch = least + (1 - least) * (area + 1) / 2, 1 + (WIDEST_CROP - 1) * abs(ratio)
            # A network that is shown stretched pictures later is trained on crops that are stretched alike.
            aspect = width / height if resizing.crop else picture.width / picture.height
            box = _box(picture, share, aspect * stretch if ratio > 0 else aspect / stretch, down, right)
            picture = picture.resize((width, height), resizing.resampling, box)
        else:
            picture = resizing.applied(picture, height, width)
        picture = picture.convert("L" if len(fill) == 1 else "RGB")
        picture = jittered(picture, self.augmentation.jitter, colours)
        if self.augmentation.rotate:
            picture = _rotated(picture, self.augmentation.rotate * angle, fill)
        return picture


def drawn_transforms(augmentation: Augmentation, inputs: Inputs, draws: Draws, count: int) -> list[Transform]:
    return [Transform(augmentation, inputs, row) for row in draws.uniform(1, 8 * count).reshape(count, 8).tolist()]


def _box(
    picture: Image.Image, share: float, aspect: float, down: float, right: float
) -> tuple[float, float, float, float]:
    """With that `share` of the area, or as much of it as fits."""
    width = min(math.sqrt(share * picture.width * picture.height * aspect), picture.width, picture.height * aspect)
    height = min(width / aspect, picture.height)
    left, top = (picture.width - width) * (right + 1) / 2, (picture.height - height) * (down + 1) / 2
    return left, top, min(left + width, picture.width), min(top + height, picture.height)


def jittered(picture: Image.Image, jitter: float, draws: Sequence[float]) -> Image.Image:
    """In whole numbers, because Pillow's own blend rounds differently from version to version, and on Arm."""
    if not jitter:
        return picture
    brightness, contrast, saturation = (round((1 + jitter * amount) * 2**12) for amount in draws)
    levels, bands = np.arange(256), len(picture.getbands())
    picture = picture.point(_blended(0, levels, brightness).tolist() * bands)
    mean = int(np.asarray(picture.convert("L")).mean() + 0.5)
    picture = picture.point(_blended(mean, levels, contrast).tolist() * bands)
    grey = np.asarray(picture.convert("L").convert(picture.mode))
    return Image.fromarray(_blended(grey, np.asarray(picture), saturation))


def _blended(start: int | NDArray[np.uint8], end: NDArray[np.integer], share: int) -> NDArray[np.uint8]:
    """That many 4,096ths of the way, which may be more than all of it."""
    total = np.subtract(end, start, dtype=np.int32)
    total *= share
    total += 2**11
    total >>= 12
    total += start
    return np.asarray(total.clip(0, 255, out=total), np.uint8)


def turn_by(degrees: float) -> tuple[float, float]:
    """The cosine and the sine."""
    cos, sin = (round(function(math.radians(degrees)) * 2**16) / 2**16 for function in (math.cos, math.sin))
    return cos, sin


def _rotated(picture: Image.Image, degrees: float, fill: tuple[int, ...]) -> Image.Image:
    cos, sin = turn_by(degrees)
    x, y = picture.width / 2, picture.height / 2
    matrix = cos, sin, x - cos * x - sin * y, -sin, cos, y + sin * x - cos * y
    return picture.transform(picture.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=fill)


def mixup_shares(alpha: float, draws: Draws, count: int) -> NDArray[np.uint16]:
    """How many 256ths of each image are its own, from Beta(alpha + 1, alpha).

    Mixup (Zhang et al. 2018) draws from Beta(alpha, alpha) and weighs both labels' losses. With this distribution, an
    image's own label alone gives the same expected gradient, whatever the loss.
    """
    first, second, side = (1 - draws.uniform(1, 3 * _BETA_TRIES * count).reshape(3, _BETA_TRIES, count)) / 2
    first, second = np.log(first) / alpha, np.log(second) / alpha
    both = np.logaddexp(first, second)
    # Jöhnk's method: of the pairs whose sum is at most 1, the first's part of that sum is Beta(alpha, alpha).
    shares = np.exp(first - both)[(both <= 0).argmax(axis=0), np.arange(count)]
    return np.asarray(np.rint(256 * np.where(side[0] < shares, shares, 1 - shares)), np.uint16)


def mixed(images: Images, shares: NDArray[np.uint16]) -> Images:
    """Each with the one before it."""
    kept = shares[:, None, None, None]
    return np.asarray((images * kept + np.roll(images, 1, axis=0) * (256 - kept) + 128) >> 8, np.uint8)


def drawn_poses(augmentation: Augmentation, draws: Draws, count: int) -> NDArray[np.int32]:
    """Each is a number of quarter turns, plus 4 for a vertical flip."""
    turns = draws.below(4 if augmentation.quarter_turns else 1, count)
    return turns + 4 * draws.below(1 + augmentation.flip_vertical, count)


def posed(images: Images, poses: NDArray[np.int32]) -> Images:
    result = np.empty_like(images)
    for pose in np.unique(poses):
        turned = np.rot90(images[poses == pose], pose % 4, (2, 3))
        result[poses == pose] = turned[:, :, ::-1] if pose >= 4 else turned
    return result
