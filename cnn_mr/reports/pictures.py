"""Arrays and heat maps as pictures, which a page can hold inline."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cnn_mr.datasets.resizing import LEAST_SIDE
from cnn_mr.datasets.source import Images

MAX_WIDTH, MAX_HEIGHT = 256, 128
MAX_TILES = 64
HEAT_SIDE = 224


def data_address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(image: Images, heat: NDArray[Any] | None = None) -> str:
    """Of [channel][row][column] bytes. Of two channels it shows the first, and of more, the first three."""
    return inline(as_picture(image) if heat is None else with_heat(image, heat), (MAX_WIDTH, MAX_HEIGHT))


def inline(shown: Image.Image, most: tuple[int, int]) -> str:
    """It is shrunk in place to `most` width and height."""
    kind, buffer = "jpeg" if min(shown.size) >= LEAST_SIDE else "png", io.BytesIO()
    shown.thumbnail(most)
    shown.save(buffer, kind, quality=85)
    return data_address(kind, buffer.getvalue())


def with_heat(image: Images, heat: NDArray[Any]) -> Image.Image:
    """The picture in grey, tinted from blue to red. A small one is enlarged by a whole factor."""
    factor = -(-HEAT_SIDE // max(image.shape[1:]))
    size = image.shape[2] * factor, image.shape[1] * factor
    grey = as_picture(image).convert("L").resize(size, Image.Resampling.NEAREST).convert("RGB")
    levels = Image.fromarray(_bytes(heat)).resize(size, Image.Resampling.BILINEAR)
    return Image.blend(grey, ImageOps.colorize(levels, "#1030a0", "#ff1000", "#ffe000", midpoint=150), 0.5)


def as_picture(image: Images) -> Image.Image:
    return Image.fromarray(image[0] if len(image) < 3 else image[:3].transpose(1, 2, 0))


def filters(weights: NDArray[Any]) -> list[str]:
    """Each on its own scale, with zero as middle grey."""
    shown = weights[:MAX_TILES].astype(np.float64)
    return [picture(_bytes(0.5 + kernel / (2 * np.abs(kernel).max() or 1))) for kernel in shown]


def feature_maps(output: NDArray[Any]) -> list[str]:
    """Each on its own scale, from black to white."""
    with np.errstate(all="ignore"):
        scaled = ((channel - channel.min()) / (np.ptp(channel) or 1) for channel in output[:MAX_TILES])
        return [picture(_bytes(channel)[None]) for channel in scaled]


def _bytes(shares: NDArray[Any]) -> Images:
    return np.asarray(np.rint(255 * np.nan_to_num(shares)), np.uint8)
