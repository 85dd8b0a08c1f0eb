"""What a sliding window sees."""

from collections.abc import Iterator

import numpy as np

from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.ops.window import Window


def padded_for(x: Array, y: Array, window: Window) -> Array:
    """`x` with zeros around it, so that every window lies inside."""
    bottom = (y.shape[2] - 1) * window.stride_y + window.height - window.top - x.shape[2]
    right = (y.shape[3] - 1) * window.stride_x + window.width - window.left - x.shape[3]
    return np.pad(x, ((0, 0), (0, 0), (window.top, max(bottom, 0)), (window.left, max(right, 0))))


def taps(x: Array, y: Array, window: Window) -> Iterator[Array]:
    """For each place in the window, in reading order, a view of what every output sees there."""
    for r, s in np.ndindex(window.height, window.width):
        yield x[:, :, r :: window.stride_y, s :: window.stride_x][:, :, : y.shape[2], : y.shape[3]]
