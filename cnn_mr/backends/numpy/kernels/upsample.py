"""Upsampling."""

from cnn_mr.backends.numpy.interpolation import enlarged, gathered
from cnn_mr.graph.ops.op import Array


def upsample_forward(x: Array, y: Array, factor: int, bilinear: bool) -> None:
    y[...] = enlarged(x, factor, bilinear)


def upsample_backward(dy: Array, dx: Array, factor: int, bilinear: bool) -> None:
    dx[...] = gathered(dy, factor, bilinear)
