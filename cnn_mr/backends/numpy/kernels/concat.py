"""Concatenation."""

from cnn_mr.graph.ops.op import Array


def copy_channels(x: Array, y: Array, shift: int) -> None:
    first, last = max(0, -shift), min(y.shape[1], x.shape[1] - shift)
    y[:, first:last] = x[:, first + shift : last + shift]
