"""The kernels that `precision: bfloat16` changes. They round what they multiply, and nothing else."""

from collections.abc import Callable

from cnn_mr.backends.bfloat16 import narrowed, widened
from cnn_mr.backends.numpy.kernels import conv
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.ops.window import Window


def _rounded(values: Array) -> Array:
    return widened(narrowed(values)).astype(values.dtype)


def _conv_forward(x: Array, w: Array, b: Array, y: Array, window: Window) -> None:
    conv.conv_forward(_rounded(x), _rounded(w), b, y, window)


def _conv_backward(dy: Array, w: Array, dx: Array, window: Window) -> None:
    conv.conv_backward(_rounded(dy), _rounded(w), dx, window)


def _conv_gradient(x: Array, dy: Array, dw: Array, db: Array, window: Window) -> None:
    conv.conv_gradient(_rounded(x), _rounded(dy), dw, db, window)
    db[:] = dy.sum(axis=(0, 2, 3))


ROUNDING: dict[str, Callable[..., None]] = {
    "conv_forward": _conv_forward,
    "conv_backward": _conv_backward,
    "conv_gradient": _conv_gradient,
}
