"""Max and average pooling."""

import numpy as np

from cnn_mr.backends.numpy.windows import padded_for, taps, unpadded
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.ops.pool import Pooling
from cnn_mr.graph.ops.window import Window


def _seen(x: Array, y: Array, window: Window, padding: float) -> Array:
    return np.stack(list(taps(padded_for(x, y, window, padding), y, window)))


def _counted(x: Array, y: Array, window: Window, pooling: Pooling) -> Array:
    """How many values each window's mean is over."""
    rows, columns = (window.top, window.left) if pooling == Pooling.AVERAGE else (0, 0)
    ones = np.ones((1, 1, x.shape[2] + 2 * rows, x.shape[3] + 2 * columns), x.dtype)
    return np.asarray(_seen(ones, y, window._replace(top=window.top - rows, left=window.left - columns), 0).sum(axis=0))


def pool_forward(x: Array, y: Array, window: Window, pooling: Pooling) -> None:
    if pooling == Pooling.MAX:
        y[...] = _seen(x, y, window, -np.inf).max(axis=0)
    else:
        y[...] = _seen(x, y, window, 0).sum(axis=0) / _counted(x, y, window, pooling)


def pool_backward(x: Array, dy: Array, dx: Array, window: Window, pooling: Pooling) -> None:
    winner, counted = _seen(x, dy, window, -np.inf).argmax(axis=0), _counted(x, dy, window, pooling)
    padded = padded_for(np.zeros_like(dx), dy, window)
    for place, tap in enumerate(taps(padded, dy, window)):
        tap += dy * (winner == place) if pooling == Pooling.MAX else dy / counted
    dx[...] = unpadded(padded, dx, window)
