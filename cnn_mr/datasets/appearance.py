"""A picture of 8 bits as it is meant to be seen: upright and opaque. Also whether a last band is transparency."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps

from cnn_mr.datasets.source import Images

# A colour this close to a backdrop, in every channel, is lost on it.
FAINT = 48


def upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return opaque(image)


def opaque(image: Image.Image, whole: Image.Image | None = None) -> Image.Image:
    """Grey or RGB. Behind what is transparent is white, unless that would hide what is not.

    If the image is a window, that is judged by the `whole` picture, in RGBA.
    """
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        whole = whole or layer
        if not whole.getbbox() and not whole.getcolors(1):  # A picture, in which a program has left alpha unset.
            return layer.convert("RGB")
        image = Image.new("RGB", image.size, (_backdrop(whole),) * 3)
        image.paste(layer, mask=layer)
    return image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")


def _backdrop(layer: Image.Image) -> int:
    """White, black, or for light and dark strokes together, grey. What is light within a darker outline needs none."""
    least, most = layer.getchannel("A").getextrema()
    if least == 255 or not most:
        return 255
    red, green, blue, alpha = (np.asarray(band) for band in layer.split())
    visible = alpha > alpha.max() // 2
    light = visible & (np.minimum(np.minimum(red, green), blue) > 255 - FAINT)
    if not light.any():
        return 255
    around = np.pad(visible, 1, constant_values=True)
    outline = visible & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])
    if not outline.any() or 10 * light.sum() < visible.sum() or 5 * (light & outline).sum() < outline.sum():
        return 255
    dark = outline & (np.maximum(np.maximum(red, green), blue) < FAINT)
    return 128 if 20 * dark.sum() >= outline.sum() else 0


def alpha_in_bytes(plane: NDArray[Any], whole: NDArray[Any]) -> Images:
    if plane.dtype == np.uint8:
        return plane
    if plane.dtype.kind == "u":
        return np.asarray(plane >> 8 * (plane.dtype.itemsize - 1), np.uint8)
    return np.asarray(np.rint(np.nan_to_num(plane * (255.0 if whole.max() <= 1 else 1.0)).clip(0, 255)), np.uint8)


def looks_like_alpha(plane: NDArray[Any]) -> bool:
    """Transparency is mostly none or whole, and partial only between those. Programs also mark infrared as alpha."""
    least, most = plane.min(), plane.max()
    is_whole = most in ((1, 255) if plane.dtype.kind != "u" else (np.iinfo(plane.dtype).max,))
    is_sharp = least in (0, most) and 2 * np.count_nonzero((plane == 0) | (plane == most)) >= plane.size
    return bool(most == 0 or (is_whole and is_sharp))


def looks_like_a_band(histogram: ArrayLike) -> bool:
    """Of what a format such as PNG can only call alpha: it varies and is hardly ever none or whole, or hides all."""
    counts = np.asarray(histogram)
    if not counts[len(counts) // 4 :].any():
        return bool(2 * counts[0] < counts.sum())
    return bool(50 * (counts[0] + counts[-1]) < counts.sum() and np.count_nonzero(counts) > 2)
