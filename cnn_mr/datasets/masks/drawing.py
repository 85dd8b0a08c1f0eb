"""Draws polygons and run lengths into a window. A pixel is covered or not whatever the window is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.masks.regions import Polygon, RunLengths
from cnn_mr.datasets.masks.tiles import Box

Sides = tuple[int, int]


def draw(region: Polygon | RunLengths, value: int, canvas: NDArray[Any], box: Box, sides: Sides) -> None:
    """The `canvas` is the `box` of a picture with that height and width."""
    if isinstance(region, Polygon):
        _fill(np.asarray(region.points, np.float64) * (sides[::-1] if region.shares else 1), value, canvas, box)
    elif region.by_rows:
        _run(region.runs, value, canvas, box, sides[1])
    else:
        _run(region.runs, value, canvas.T, Box(box.left, box.top, box.width, box.height), sides[0])


def _fill(points: NDArray[np.float64], value: int, canvas: NDArray[Any], box: Box) -> None:
    """A pixel is inside if an odd number of edges cross its row to the left of its centre."""
    if len(points) < 3:
        return
    corner = np.array([box.left, box.top])
    # For each corner, the canvas's first column and row whose centres are not before it.
    after = np.clip(np.ceil(points - 0.5) - corner, 0, (box.width, box.height)).astype(np.intp)
    (left, top), (right, bottom) = after.min(axis=0), after.max(axis=0)
    if left == right or top == bottom:
        return
    ends = np.column_stack([np.arange(len(points)), np.roll(np.arange(len(points)), -1)])
    # From the top down, so that two polygons agree about an edge that they share.
    upper, lower = np.take_along_axis(ends, np.argsort(points[ends, 1], axis=1), axis=1).T
    counts = after[lower, 1] - after[upper, 1]
    edges = np.repeat(np.arange(len(points)), counts)
    rows = np.arange(len(edges)) - (np.cumsum(counts) - counts - after[upper, 1])[edges]
    (x0, y0), (x1, y1) = points[upper[edges]].T, points[lower[edges]].T
    crossings = x0 + (rows + box.top + 0.5 - y0) * (x1 - x0) / (y1 - y0)
    columns = np.clip(np.ceil(crossings - 0.5) - box.left, left, right).astype(np.intp)
    crossed = np.zeros((bottom - top, right - left + 1), bool)
    np.logical_xor.at(crossed, (rows - top, columns - left), True)
    canvas[top:bottom, left:right][np.logical_xor.accumulate(crossed, axis=1)[:, :-1]] = value


def _run(runs: NDArray[Any], value: int, canvas: NDArray[Any], box: Box, width: int) -> None:
    """Along the rows of a picture of that `width`. Runs may overlap."""
    starts = runs[:, 0].astype(np.int64)
    ends = starts + runs[:, 1].astype(np.int64)
    is_near = (ends > box.top * width) & (starts < (box.top + box.height) * width)
    if not is_near.any():
        return

    def on_canvas(places: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many of the canvas's pixels come before each."""
        rows, columns = np.divmod(places[is_near], width)
        before = (rows - box.top) * box.width + np.clip(columns - box.left, 0, box.width)
        return np.asarray(np.clip(before, 0, canvas.size))

    starts, ends = on_canvas(starts), on_canvas(ends)
    top, bottom = starts.min() // box.width, -(-ends.max() // box.width)
    steps = np.zeros((bottom - top) * box.width + 1, np.int32)
    np.add.at(steps, starts - top * box.width, 1)
    np.add.at(steps, ends - top * box.width, -1)
    canvas[top:bottom][np.cumsum(steps[:-1], dtype=np.int32).reshape(-1, box.width) > 0] = value
