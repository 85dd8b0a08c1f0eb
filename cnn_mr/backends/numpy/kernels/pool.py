"""Max and average pooling."""

import numpy as np

from cnn_mr.backends.numpy.windows import taps
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.ops.pool import Pooling
from cnn_mr.graph.ops.window import Window


def pool_forward(x: Array, y: Array, window: Window, pooling: Pooling) -> None:
    seen = np.stack(list(taps(x, y, window)))
    y[...] = seen.max(axis=0) if pooling == Pooling.MAX else seen.mean(axis=0)


def pool_backward(x: Array, dy: Array, dx: Array, window: Window, pooling: Pooling) -> None:
    winner = np.stack(list(taps(x, dy, window))).argmax(axis=0)
    dx[...] = 0
    for place, tap in enumerate(taps(dx, dy, window)):
        tap += dy * (winner == place) if pooling == Pooling.MAX else dy / (window.height * window.width)
