"""The ways in which a few pictures are shown to a network, to measure whether they keep their labels."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.datasets.source import Images


class View(NamedTuple):
    """One of the keys of `Augmentation` with its `amount`, at its strongest, or else the `centre` that a crop keeps."""

    kind: Literal["plain", "centre", "flip", "flip_vertical", "quarter_turns", "resized_crop", "crop"] = "plain"
    amount: float = 0

    def inputs(self, inputs: Inputs) -> Inputs:
        """What the picture is loaded for."""
        if self.kind != "centre":
            return inputs
        return inputs.changed(resizing=(inputs.resizing or Resizing()).changed(crop=self.amount))

    def of(self, image: NDArray[Any], number: int, inputs: Inputs) -> NDArray[Any]:
        """The picture's `number` decides which corner a crop keeps."""
        down, right = divmod(number % 4, 2)
        match self.kind:
            case "flip":
                return image[:, :, ::-1]
            case "flip_vertical":
                return image[:, ::-1]
            case "quarter_turns":
                return np.rot90(image, 1 + 2 * right, (1, 2))
            case "resized_crop":
                return np.stack([_enlarged_corner(plane, self.amount, down, right) for plane in image])
            case "crop":
                return _blanked(image, int(self.amount), down, right, inputs)
        return image


def _enlarged_corner(plane: Images, area: float, down: int, right: int) -> Images:
    height, width = (max(1, round(side * area**0.5)) for side in plane.shape)
    top, left = down * (plane.shape[0] - height), right * (plane.shape[1] - width)
    corner = Image.fromarray(plane).crop((left, top, left + width, top + height))
    return np.asarray(corner.resize(plane.shape[::-1], Image.Resampling.BILINEAR))


def _blanked(image: Images, pixels: int, down: int, right: int, inputs: Inputs) -> Images:
    """It loses what a move by so many pixels would. It is not moved, since only the loss can hide a label."""
    image, colour = image.copy(), np.clip(np.rint(inputs.mean), 0, 255)[:, None, None]
    image[:, slice(pixels) if down else slice(-pixels, None)] = colour
    image[:, :, slice(pixels) if right else slice(-pixels, None)] = colour
    return image
