"""Layer normalisation over the channels."""

import numpy as np

from cnn_mr.graph.ops.op import Array


def _normalised(x: Array, saved: Array) -> Array:
    return np.asarray((x - saved[:, :1]) * saved[:, 1:])


def layer_norm_forward(x: Array, w: Array, b: Array, y: Array, saved: Array, epsilon: float) -> None:
    saved[:, 0], saved[:, 1] = x.mean(axis=1), 1 / np.sqrt(x.var(axis=1) + epsilon)
    y[...] = _normalised(x, saved) * w[:, None, None] + b[:, None, None]


def layer_norm_backward(x: Array, dy: Array, w: Array, saved: Array, dx: Array) -> None:
    n, g = _normalised(x, saved), dy * w[:, None, None]
    dx[...] = (g - g.mean(axis=1, keepdims=True) - n * (g * n).mean(axis=1, keepdims=True)) * saved[:, 1:]


def layer_norm_gradient(x: Array, dy: Array, saved: Array, dw: Array, db: Array) -> None:
    dw[:], db[:] = (dy * _normalised(x, saved)).sum(axis=(0, 2, 3)), dy.sum(axis=(0, 2, 3))
