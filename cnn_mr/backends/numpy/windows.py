"""What a sliding window sees."""

from collections.abc import Iterator

import numpy as np

from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.ops.window import Window


def padded_for(x: Array, y: Array, window: Window, value: float = 0) -> Array:
    """`x` with `value` around it, so that every window lies inside."""
    bottom = (y.shape[2] - 1) * window.stride_y + window.reach[0] - window.top - x.shape[2]
    right = (y.shape[3] - 1) * window.stride_x + window.reach[1] - window.left - x.shape[3]
    sides = (0, 0), (0, 0), (window.top, max(bottom, 0)), (window.left, max(right, 0))
    return np.pad(x, sides, constant_values=value)


def unpadded(padded: Array, x: Array, window: Window) -> Array:
    return padded[:, :, window.top :, window.left :][:, :, : x.shape[2], : x.shape[3]]


def taps(x: Array, y: Array, window: Window) -> Iterator[Array]:
    """For each place in the window, in reading order, a view of what every output sees there."""
    for r, s in np.ndindex(window.height, window.width):
        seen = x[:, :, r * window.dilation_y :: window.stride_y, s * window.dilation_x :: window.stride_x]
        yield seen[:, :, : y.shape[2], : y.shape[3]]
