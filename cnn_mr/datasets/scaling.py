"""Brings values of any type to bytes. Files and arrays both come here, as [sample][band][row][column]."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.identities import digest_of, digest_of_bytes
from cnn_mr.datasets.levels import AS_STORED, MAX_BANDS, Levels
from cnn_mr.datasets.source import Images

Values = NDArray[Any]

# Resampling and rounding leave an image of 0 to 1 a little outside that range.
OVERSHOOT = 0.25
# A picture of 16 bits whose values are closer together than this would be all of one shade.
LEAST_SPAN = 2**12
# With fewer grey levels than this, different pictures could come out the same.
LEAST_LEVELS = 4
_EACH = (1, 2, 3)


class Unfit(ValueError):
    """A picture cannot be taken as it is. The text follows its name."""


def chosen_bands(block: Values, levels: Levels) -> Values:
    count = block.shape[1]
    if levels.bands and max(levels.bands) > count:
        raise Unfit(f"has {counted_bands(count)}, but --bands names band {max(levels.bands)}")
    if not levels.bands and count > MAX_BANDS:
        raise Unfit(f"has {count:,} bands, past the limit of {MAX_BANDS}: choose some with --bands")
    return block[:, [band - 1 for band in levels.bands]] if levels.bands else block


def counted_bands(count: int) -> str:
    return f"{count} band{'s' * (count != 1)}"


def in_bytes(block: Values, levels: Levels, is_file: bool = False, whole: Callable[[], Values] | None = None) -> Images:
    """No sample's result depends on another's. What is not a number becomes black.

    If the block is a window, its format is judged by the `whole` picture.
    """
    if block.dtype == np.uint8 and not levels.stretches_bytes:
        return block
    if levels.range and levels.basis != "format":
        return _clipped(block, levels)
    least, most = _extremes(judged := whole() if whole else block)
    tops, is_wide = _tops(judged, levels, is_file, least, most), _is_wide(block)
    if levels.is_open:
        tops[(tops == 65535) & (least < most) & (most - least < LEAST_SPAN)] = np.nan
    if (unknown := np.isnan(tops)).any():
        found = f"has values from {least[unknown][0]:g} to {most[unknown][0]:g}"
        if is_wide and levels.top and levels.top > 255:
            raise Unfit(f"{found}, but with --bits {levels.top.bit_length()} they should be from 0 to {levels.top}")
        raise Unfit(f"{found}, which do not tell what is black and what is white: say so with --range LOW,HIGH")
    return _up_to(block, tops)


def identities(block: Values, levels: Levels, is_file: bool = False) -> list[bytes | Images]:
    """What each sample is known by, whatever range is measured: its bytes in its own format, or else a digest."""
    is_stated = levels.basis == "format" and not (levels.range and levels.is_usual)
    tops = _tops(block, levels if is_stated else AS_STORED, is_file, *_extremes(block))
    images = _up_to(block, np.nan_to_num(tops, nan=1))
    is_faithful = is_stated | (np.ptp(images, axis=_EACH) >= LEAST_LEVELS)
    return [
        image if top > 0 and (faithful or (image == values).all()) else _digest_of_values(values)
        for values, image, top, faithful in zip(block, images, tops, is_faithful, strict=True)
    ]


def digests_of(block: Values, levels: Levels) -> bytes:
    """Of an array's samples as they were given, end to end."""
    known = block if block.dtype == np.uint8 else identities(block, levels)
    return b"".join(image if isinstance(image, bytes) else digest_of(image) for image in known)


def _digest_of_values(values: Values) -> bytes:
    return digest_of_bytes(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data.cast("B"))


def _is_wide(block: Values) -> bool:
    return block.dtype.kind in "iu" and block.dtype.itemsize > 1


def _extremes(block: Values) -> tuple[Values, Values]:
    least, most = (np.nan_to_num(extreme.reduce(block, _EACH).astype(float)) for extreme in (np.fmin, np.fmax))
    return least, most


def _tops(block: Values, levels: Levels, is_file: bool, least: Values, most: Values) -> Values:
    """The white of each sample's format, or NaN. A file's type tells that, but arrays are often cast to another."""
    is_wide, top = _is_wide(block), levels.top
    if is_wide and top and top > 255:
        return np.where((least >= 0) & (most <= top), top, np.nan)
    if is_file:
        by_type = np.where(most <= 65535, 65535, np.nan) if is_wide else np.where(most <= 1 + OVERSHOOT, 1, np.nan)
    else:
        wide = 65535 if (block.dtype.kind, block.dtype.itemsize) == ("u", 2) else np.nan
        by_type = np.where(most <= 1 + OVERSHOOT, 1, np.where(most <= 255, 255, wide))
    by_type = np.where(least >= -OVERSHOOT, by_type, np.nan)
    if top not in (1, 255):
        return by_type
    # A few values past the model's own white are no sign of another format, nor are any that it would leave black.
    fits = (block > top * (1 + OVERSHOOT)).mean(_EACH) < 0.05
    if top == 255 or block.dtype.kind == "f":
        fits |= most < 16 * top
    if top == 255 and block.dtype.kind == "f":
        fits &= (by_type != 1) | (block == np.rint(block)).all(_EACH)
    return np.where(fits, top, by_type)


def _up_to(block: Values, tops: Values) -> Images:
    with np.errstate(all="ignore"):
        return _rounded(block * (255 / tops).astype(np.float32)[:, None, None, None])


def _clipped(block: Values, levels: Levels) -> Images:
    bands, images = block.shape[1], np.empty(block.shape, np.uint8)
    if len(levels.range) not in (1, bands):
        raise Unfit(f"has {counted_bands(bands)}, but the range is of {len(levels.range)}: choose them with --bands")
    for band, (low, high) in enumerate(levels.range * (bands // len(levels.range))):
        with np.errstate(all="ignore"):
            images[:, band] = _rounded((block[:, band].astype(float) - low) * (255 / (high - low)))
    return images


def _rounded(scaled: Values) -> Images:
    np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled)
    return np.asarray(np.rint(scaled, out=scaled), np.uint8)
