"""A picture that has just been opened, as it is meant to be seen: upright, opaque, and in 8 bits."""

import io
import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

# How Pillow calls colours that are stored in 16 bits, of which it keeps the high byte.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|[RGBA]);16([LBN])")


class OutOfRange(ValueError):
    """The text follows the file's name."""


def upright(image: Image.Image, content: bytes = b"", bits: int | None = None) -> Image.Image:
    """`bits` is how many of 16 its values use. `content` is its file's."""
    if bits and _has_deep_colour(image):
        high, low = (np.asarray(ImageOps.exif_transpose(half))[..., :3] for half in (image, _low_bytes(content)))
        return Image.fromarray(_in_8_bits(high.astype(np.uint16) << 8 | low, 2**bits - 1))
    _scale_colour_key(image)
    ImageOps.exif_transpose(image, in_place=True)
    return opaque(image, bits)


def is_deep(image: Image.Image) -> bool:
    """Whether its file has 16 bits for a value."""
    return image.mode[0] == "I" or _has_deep_colour(image)


def opaque(image: Image.Image, bits: int | None = None) -> Image.Image:
    """8-bit grey or RGB, with white behind what is transparent."""
    if image.mode[0] in "IF":  # Pillow would clip these.
        values = np.asarray(image)
        grey = _in_8_bits(values, 1 if image.mode == "F" else 2 ** (bits or 16) - 1)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    if image.has_transparency_data:
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")


def _in_8_bits(values: NDArray[Any], top: int) -> NDArray[np.uint8]:
    if not 0 <= values.min() <= values.max() <= top:
        why = "in its format" if top in (1, 65535) else f"with --bits {top.bit_length()}"
        raise OutOfRange(f"has values out of range: {why} they should be from 0 to {top}")
    return np.asarray(np.rint(values * np.float32(255 / top)), np.uint8)


def _stored_as(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _has_deep_colour(image: Image.Image) -> bool:
    return any(_DEEP_COLOUR.fullmatch(_stored_as(tile)) for tile in getattr(image, "tile", ())[:1])


def _low_bytes(content: bytes) -> Image.Image:
    """Told the other byte order, Pillow keeps those instead."""
    image, tiles = Image.open(io.BytesIO(content)), []
    for tile in image.tile:
        layout, order = _stored_as(tile)[:-1], _stored_as(tile)[-1].replace("N", sys.byteorder[0].upper())
        swapped = layout + ("B" if order == "L" else "L")
        tiles.append(tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped))
    image.tile = tiles
    return image


def _scale_colour_key(image: Any) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that stands for transparent."""
    if image.format == "PNG" and (key := image.info.get("transparency")) is not None:
        match image.tile[0].args:
            case "RGB;16B":
                image.info["transparency"] = tuple(value >> 8 for value in key)
            case "L;2" | "L;4" as stored if key < 2 ** int(stored[-1]):
                image.info["transparency"] = key * 255 // (2 ** int(stored[-1]) - 1)
