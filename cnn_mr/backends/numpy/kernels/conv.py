"""Convolution."""

import numpy as np

from cnn_mr.backends.numpy.windows import padded_for, taps
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.ops.window import Window


def _patches(x: Array, y: Array, window: Window) -> Array:
    """[sample][input channel and place in the window][output neuron]"""
    return np.stack(list(taps(padded_for(x, y, window), y, window)), axis=2).reshape(len(x), -1, y[0, 0].size)


def conv_forward(x: Array, w: Array, b: Array, y: Array, window: Window) -> None:
    y[...] = (w.reshape(len(b), -1) @ _patches(x, y, window) + b[:, None]).reshape(y.shape)


def conv_backward(dy: Array, w: Array, dx: Array, window: Window) -> None:
    batch, channels, height, width = dy.shape
    gradients = w.reshape(channels, -1).T @ dy.reshape(batch, channels, -1)
    gradients = gradients.reshape(batch, dx.shape[1], -1, height, width)
    padded = padded_for(np.zeros_like(dx), dy, window)
    for place, tap in enumerate(taps(padded, dy, window)):
        tap += gradients[:, :, place]
    dx[...] = padded[:, :, window.top :, window.left :][:, :, : dx.shape[2], : dx.shape[3]]


def conv_gradient(x: Array, dy: Array, dw: Array, db: Array, window: Window) -> None:
    dw[:] = (dy.reshape(len(dy), len(db), -1) @ _patches(x, dy, window).mT).sum(axis=0).ravel()
    db[:] = dy.sum(axis=(0, 2, 3))
