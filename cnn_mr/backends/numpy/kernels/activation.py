"""ReLU, tanh and sigmoid."""

import numpy as np

from cnn_mr.graph.ops.activation import Function
from cnn_mr.graph.ops.op import Array


def activation_forward(x: Array, y: Array, function: Function) -> None:
    match function:
        case Function.RELU:
            y[...] = np.maximum(x, 0)
        case Function.TANH:
            y[...] = np.tanh(x)
        case Function.SIGMOID:
            y[...] = 1 / (1 + np.exp(-x))


def activation_backward(y: Array, dy: Array, dx: Array, function: Function) -> None:
    match function:
        case Function.RELU:
            dx[...] = dy * (y > 0)
        case Function.TANH:
            dx[...] = dy * (1 - y * y)
        case Function.SIGMOID:
            dx[...] = dy * y * (1 - y)
