"""Measures the range of pictures of more than 8 bits. Tasks sum each one up, and the driver joins those."""

import math

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.levels import USUAL_TOPS, Levels
from cnn_mr.datasets.scaling import OVERSHOOT, Values
from cnn_mr.errors import Error

# The columns of a summary, which has a row for each band of each sample. LOW and HIGH leave out stray values.
SAMPLE, BAND, LEAST, LOW, HIGH, MOST, IS_WHOLE, IS_WIDE = range(8)
Summary = NDArray[np.float64]
NO_SUMMARY: Summary = np.zeros((0, 8))

# What programs write for no data without declaring it, and what saturated sensors give.
FILLS, HUGE = (0, -999, -9999, -32767, -32768, 32767, 65535), 1e30
# Of a picture's pixels, and of the pictures, this share may be strays at either end.
STRAYS = 0.01
SORTED_PIXELS = 2**14


def summary_of(block: Values, hidden: NDArray[np.bool_] | None = None) -> Summary:
    """Of [sample][band][row][column], without the values that are `hidden`."""
    samples, bands = block.shape[:2]
    rows = np.empty((samples, bands, 8))
    rows[..., SAMPLE], rows[..., BAND] = np.indices((samples, bands))
    rows[..., IS_WIDE] = block.dtype.kind in "iu" and block.dtype.itemsize > 1
    for band in range(bands):
        rows[:, band, LEAST:IS_WIDE] = np.column_stack(_of_band(block[:, band], hidden is not None and hidden[:, band]))
    return rows.reshape(-1, 8)


def _of_band(given: Values, hidden: NDArray[np.bool_] | bool) -> list[Values]:
    planes = given.astype(np.result_type(given.dtype, np.float32), order="C")
    is_whole = (planes == np.rint(planes)).all((1, 2))
    planes[hidden | (np.abs(planes) > HUGE)] = np.nan
    flat = planes.reshape(len(planes), -1)
    least, most = np.fmin.reduce(flat, 1), np.fmax.reduce(flat, 1)
    for fill in FILLS:
        if ((least <= fill) & (fill <= most)).any():
            np.putmask(planes, planes == fill, np.nan)
    ordered = np.sort(flat[:, :: flat.shape[1] // SORTED_PIXELS | 1])
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=1) - 1, 0)
    strays, each = (last * STRAYS).astype(int), np.arange(len(planes))
    # A hot pixel stands alone, but a small bright object covers two by two.
    low = np.fmin(ordered[each, strays], np.fmin.reduce(_of_squares(planes, np.maximum), (1, 2), initial=np.nan))
    high = np.fmax(
        ordered[each, last - strays], np.fmax.reduce(_of_squares(planes, np.minimum), (1, 2), initial=np.nan)
    )
    return [least, low, high, most, is_whole]


def _of_squares(planes: Values, extreme: np.ufunc) -> Values:
    pairs = extreme(planes[:, 1:], planes[:, :-1])
    return np.asarray(extreme(pairs[:, :, 1:], pairs[:, :, :-1]))


def measured(summary: Summary, origin: str) -> Levels:
    """A usual format's range if the values fill it. Bands share a range, and keep their colours, if they are alike."""
    if not len(known := summary[~np.isnan(summary[:, LEAST])]):
        raise Error(f"{origin} has no values to train on: all are nan, or stand for no data.")
    if known[:, IS_WHOLE].all() and known[:, LEAST].min() >= 0 and (most := known[:, MOST].max()) <= 255:
        return Levels.up_to(255 if most > 1 else 1)
    counts = np.bincount(summary[:, BAND].astype(int))
    bands = [known[known[:, BAND] == band] for band in range(len(counts))] if len(set(counts)) == 1 else [known]
    ranges = np.array([_range_of(rows if len(rows) else known) for rows in bands])
    spans = ranges[:, 1] - ranges[:, 0]
    varied = ranges[spans > 0] if spans.any() else ranges
    low, high, narrowest = varied.min(), varied.max(), np.ptp(varied, axis=1).min()
    for top in USUAL_TOPS:
        holds_them = ranges.min() >= -OVERSHOOT and ranges.max() <= top + OVERSHOOT
        if top == 65535:
            holds_them = known[:, IS_WIDE].all() and known[:, LEAST].min() >= 0 and known[:, MOST].max() <= top
        if holds_them and ((high - low > top / 2 and narrowest > top / 4) or low == high):
            return Levels.up_to(top)
    pairs = [(low, high)] if narrowest >= (high - low) / 2 else ranges.tolist()
    return Levels(range=tuple(_rounded(*pair) for pair in pairs))


def _range_of(rows: Summary) -> tuple[float, float]:
    """Nothing is cut off, unless it lies further from the rest than the rest is wide."""
    least, most = rows[:, LEAST].min(), rows[:, MOST].max()
    lows, highs = (np.sort(column[~np.isnan(column)]) for column in (rows[:, LOW], rows[:, HIGH]))
    if not len(lows) or lows[0] == highs[-1]:
        return least, most
    strays = int(len(lows) * STRAYS)
    low, high = (lows[0], highs[-1]) if lows[strays] >= highs[-1 - strays] else (lows[strays], highs[-1 - strays])
    span = high - low
    lowest = min(lows[lows >= low - span][0], low - span / 8)
    highest = max(highs[highs <= high + span][-1], high + span / 8)
    return least if least >= low - span else lowest, most if most <= high + span else highest


def _rounded(low: float, high: float) -> tuple[float, float]:
    """Outwards, by less than a hundredth, so that a user can type it."""
    high = high if high > low else low + max(1, abs(low))
    exponent = int(f"{(high - low) / 100:e}".partition("e")[2])
    unit = float(f"1e{exponent}")
    return float(f"{math.floor(low / unit)}e{exponent}"), float(f"{math.ceil(high / unit)}e{exponent}")
