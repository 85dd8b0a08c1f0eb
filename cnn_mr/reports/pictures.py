"""Arrays as PNG pictures that a page can hold inline."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cnn_mr.datasets.source import Images

MAX_WIDTH, MAX_HEIGHT = 256, 128
MAX_TILES = 64


def data_address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(image: Images) -> str:
    """Of [channel][row][column] bytes. With two or four channels, the last is left out."""
    shown, buffer = Image.fromarray(image[0] if len(image) < 3 else image[:3].transpose(1, 2, 0)), io.BytesIO()
    shown.thumbnail((MAX_WIDTH, MAX_HEIGHT))
    shown.save(buffer, "PNG")
    return data_address("png", buffer.getvalue())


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
