"""Convolution. An ordinary one has one group."""

from functools import partial

import numpy as np

from cnn_mr.backends.numpy.windows import padded_for, taps, unpadded
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.ops.window import Window


def _patches(x: Array, y: Array, window: Window, groups: int) -> Array:
    """[sample][group][input channel and place in the window][output neuron]"""
    seen = np.stack(list(taps(padded_for(x, y, window), y, window)), axis=2)
    return seen.reshape(len(x), groups, -1, y[0, 0].size)


def _by_group(y: Array, groups: int) -> Array:
    return y.reshape(len(y), groups, -1, y[0, 0].size)


def grouped_conv_forward(x: Array, w: Array, b: Array, y: Array, window: Window, groups: int) -> None:
    products = w.reshape(groups, len(b) // groups, -1) @ _patches(x, y, window, groups)
    y[...] = products.reshape(y.shape) + b[:, None, None]


def grouped_conv_backward(dy: Array, w: Array, dx: Array, window: Window, groups: int) -> None:
    batch, channels, height, width = dy.shape
    gradients = w.reshape(groups, channels // groups, -1).mT @ _by_group(dy, groups)
    gradients = gradients.reshape(batch, dx.shape[1], -1, height, width)
    padded = padded_for(np.zeros_like(dx), dy, window)
    for place, tap in enumerate(taps(padded, dy, window)):
        tap += gradients[:, :, place]
    dx[...] = unpadded(padded, dx, window)


def grouped_conv_gradient(x: Array, dy: Array, dw: Array, db: Array, window: Window, groups: int) -> None:
    dw[:] = (_by_group(dy, groups) @ _patches(x, dy, window, groups).mT).sum(axis=0).ravel()
    db[:] = dy.sum(axis=(0, 2, 3))


conv_forward = partial(grouped_conv_forward, groups=1)
conv_backward = partial(grouped_conv_backward, groups=1)
conv_gradient = partial(grouped_conv_gradient, groups=1)
