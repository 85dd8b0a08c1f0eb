"""The product of two tensors."""

from cnn_mr.graph.ops.op import Array


def multiply_tensors(x: Array, gate: Array, y: Array) -> None:
    y[...] = x * gate


def gate_gradient(x: Array, dy: Array, dgate: Array) -> None:
    repeated = tuple(axis for axis in (1, 2, 3) if dgate.shape[axis] == 1)
    dgate[...] = (x * dy).sum(axis=repeated, keepdims=True)
