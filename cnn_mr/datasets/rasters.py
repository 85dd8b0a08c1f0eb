"""A picture as its file's values: one that has more than 8 bits, or other bands than grey or colour."""

import logging
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from cnn_mr.datasets.appearance import alpha_in_bytes, looks_like_a_band, looks_like_alpha, opaque
from cnn_mr.datasets.identities import digest_of
from cnn_mr.datasets.levels import Levels
from cnn_mr.datasets.ranges import Summary, summary_of
from cnn_mr.datasets.scaling import Values, chosen_bands, identities, in_bytes
from cnn_mr.datasets.source import Images

# It would print libpng's remarks on odd metadata.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())

MAX_PIXELS = 80_000_000
TOO_MANY_PIXELS = f"is past the limit of {MAX_PIXELS:,} pixels"
ALPHA_MODES = ("LA", "RGBA")
_GAP = rb"(?:\s|#[^\r\n]*+)++"
_COLOUR_PPM = re.compile(rb"P([36])" + (_GAP + rb"\d+") * 2 + _GAP + rb"(\d{1,5})\s")


class Raster(NamedTuple):
    """`values` are [band][row][column], and upright. Where the file has zero for white, they are `white` less its own.

    The last band may be `alpha`: as a TIFF has `claimed`, as a format has `declared` that can hold no other band, or
    `premultiplied`. Colours of 16 bits that fill their range are `truncated`, as Pillow shows them.

    The values may be indices of a `palette`, which is [index][colour]. A window has an `overview` of its picture, by
    which all is decided that depends on the values, so that it is decided alike for every window.
    """

    values: Values
    alpha: Literal["claimed", "declared", "premultiplied"] | None = None
    no_data: float | None = None
    white: int = 0
    truncated: bool = False
    palette: Images | None = None
    overview: "Callable[[], Raster] | None" = None

    @property
    def whole(self) -> "Raster":
        return self.overview() if self.overview else self

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[2], self.values.shape[1]

    @property
    def is_deep(self) -> bool:
        return self.values.dtype != np.uint8

    def chosen(self, levels: Levels, channels: int | None) -> "Chosen":
        """For a network with that many `channels`."""
        if self.palette is not None:
            return Raster(self.palette.T[:, self.values[0]]).chosen(levels, channels)
        has_alpha = self.has_alpha(levels, channels)
        values = chosen_bands(self.values[None, :-1] if has_alpha and not levels.bands else self.values[None], levels)
        if self.no_data is not None and self.is_deep:
            with np.errstate(all="ignore"):
                missing = values == self.no_data
        else:
            missing = None
        alpha = alpha_in_bytes(self.values[-1], self.whole.values[-1]) if has_alpha else None
        return Chosen(self, values, alpha, missing, channels)

    def has_alpha(self, levels: Levels, channels: int | None) -> bool:
        count = len(self.values)
        if not self.alpha or (count in levels.bands if levels.bands else count == channels):
            return False
        last = self.whole.values[-1]
        if self.alpha == "claimed":
            return looks_like_alpha(last)
        if self.alpha == "premultiplied" or (channels and not levels.bands):
            return True
        return not looks_like_a_band(np.bincount(last.ravel(), minlength=np.iinfo(last.dtype).max + 1))


class Chosen(NamedTuple):
    """The bands that are wanted of a raster, as a `block` of one sample."""

    raster: Raster
    block: Values
    alpha: Images | None
    missing: Values | None
    channels: int | None

    def planes(self, levels: Levels) -> Images:
        whole = self._whole(levels) if self.raster.overview and self.alpha is not None else None
        return self._opaque(self._in_bytes(levels), whole and whole._layer(whole._blacked(whole._in_bytes(levels))))

    def _whole(self, levels: Levels) -> "Chosen":
        return self.raster.whole.chosen(levels, self.channels) if self.raster.overview else self

    def _filled(self, levels: Levels) -> Values:
        if self.missing is not None and (levels.is_usual or levels.top):
            return np.where(self.missing, 0, self.block)
        return self.block

    def _in_bytes(self, levels: Levels) -> Images:
        block, white = self._filled(levels), self.raster.white

        def whole() -> Values:
            return self._whole(levels)._filled(levels) if self.raster.overview else block

        planes: Images
        if white and levels.range and levels.basis != "measurement" and _is_outside(whole(), levels):
            # The range is in the file's own values.
            planes = 255 - in_bytes(white - block, levels, True, lambda: white - whole())[0]
        else:
            planes = in_bytes(block, levels, True, whole)[0]
        if self.raster.truncated and (not levels.range or levels.top == 65535):
            planes = np.asarray(block[0] >> 8, np.uint8)
        return planes

    def summary(self) -> Summary:
        """Of what there is to see."""
        hidden = np.zeros(self.block.shape, bool) if self.missing is None else self.missing
        if self.alpha is not None and (
            self.alpha.any() or (self.raster.overview and self.raster.whole.values[-1].any())
        ):
            hidden = hidden | (self.alpha == 0)
        return summary_of(self.block, hidden)

    def digest(self, levels: Levels) -> bytes:
        """It does not depend on the range that is measured."""
        [known] = identities(self.block, levels, is_file=True)
        if isinstance(known, bytes):
            return known
        is_truncated = self.raster.truncated and not (levels.top and not levels.is_usual)
        return digest_of(self._opaque((self.block[0] >> 8).astype(np.uint8) if is_truncated else known))

    def _opaque(self, planes: Images, whole: Image.Image | None = None) -> Images:
        if layer := self._layer(planes := self._blacked(planes)):
            return np.asarray(opaque(layer, whole)).transpose(2, 0, 1)[: len(planes)]
        return planes if self.alpha is None else np.where(self.alpha == 0, np.uint8(0), planes)

    def _blacked(self, planes: Images) -> Images:
        return planes if self.missing is None else np.where(self.missing[0], np.uint8(0), planes)

    def _layer(self, planes: Images) -> Image.Image | None:
        """Grey or colour with its alpha, as RGBA."""
        if self.alpha is None or len(planes) not in (1, 3):
            return None
        bands = [*np.broadcast_to(planes, (3, *self.alpha.shape)), self.alpha]
        mode = "RGBa" if self.raster.alpha == "premultiplied" else "RGBA"
        return Image.frombytes(mode, self.raster.size, np.dstack(bands).tobytes()).convert("RGBA")


def _is_outside(block: Values, levels: Levels) -> bool:
    return not min(levels.range)[0] <= np.nanmedian(block) <= max(high for _, high in levels.range)


def turned(values: Values, orientation: object) -> Values:
    """By EXIF's number."""
    values = values.transpose(0, 2, 1) if orientation in (5, 6, 7, 8) else values
    return values[:, :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def raster_of(image: Image.Image, content: bytes, levels: Levels, channels: int | None) -> Raster | None:
    """Of a picture that Pillow has opened, unless it is an ordinary one, to be taken as it is."""
    alpha = image.mode in ALPHA_MODES
    if image.mode[0] in "IF":
        values, key = np.asarray(image), image.info.get("transparency")
        bands = [values] if key is None else [values, np.where(values == key, 0, 65535).astype(np.uint16)]
    elif deep := _deep_colours(image, content):
        return deep._replace(values=turned(deep.values, image.getexif().get(ExifTags.Base.Orientation)))
    elif alpha and (channels in (2, 4) or (not channels and looks_like_a_band(image.getchannel("A").histogram()))):
        bands = list(map(np.asarray, image.split()))
    elif levels.changes_bytes:
        bands = list(map(np.asarray, image.convert("RGBA" if image.has_transparency_data else "RGB").split()))
    else:
        return None
    values = turned(np.stack(bands), image.getexif().get(ExifTags.Base.Orientation))
    return Raster(values, "declared" if len(bands) in (2, 4) else None)


def _deep_colours(image: Image.Image, content: bytes) -> Raster | None:
    """Pillow would keep only 8 of their bits."""
    if image.format == "PNG" and png_depth(content) == 16:
        import imagecodecs

        image.load()  # It says better what is wrong with a damaged file.
        values = np.atleast_3d(imagecodecs.png_decode(content)).transpose(2, 0, 1)
        return Raster(values, "declared" if len(values) in (2, 4) else None, truncated=True)
    if image.format == "PPM" and (header := _COLOUR_PPM.match(content)) and (top := int(header[2])) > 255:
        body, count = content[header.end() :], 3 * image.width * image.height
        values = np.frombuffer(body[: len(body) & ~1], ">u2") if header[1] == b"6" else np.array(body.split(), int)
        if len(values) < count:
            raise OSError("image file is truncated")
        full = np.rint(values[:count].clip(0, top) * (65535 / top)).astype(np.uint16)  # As Pillow does for grey.
        return Raster(full.reshape(image.height, image.width, 3).transpose(2, 0, 1))
    return None


def png_depth(content: bytes) -> int:
    """The bits of a value, from the header that every PNG begins with."""
    return content[24] if content[12:16] == b"IHDR" else 8
