"""The sum of two tensors."""

from cnn_mr.graph.ops.op import Array


def add_tensors(a: Array, b: Array, y: Array) -> None:
    y[...] = a + b
