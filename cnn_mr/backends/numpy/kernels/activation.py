"""Activations."""

import math

import numpy as np

from cnn_mr.graph.ops.activation import Function
from cnn_mr.graph.ops.op import Array


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _hard_logistic(x: Array) -> Array:
    return np.asarray(np.clip(x / 6 + 0.5, 0, 1))


def _normal(x: Array) -> Array:
    """Φ(x), to within 1e-7 (Abramowitz and Stegun, 7.1.26). NumPy has no erf."""
    t = 1 / (1 + 0.3275911 / math.sqrt(2) * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    tail = series * np.exp(-x * x / 2) / 2
    return np.asarray(np.where(x < 0, tail, 1 - tail))


def activation_forward(x: Array, y: Array, function: Function) -> None:
    match function:
        case Function.RELU:
            y[...] = np.maximum(x, 0)
        case Function.TANH:
            y[...] = np.tanh(x)
        case Function.SIGMOID:
            y[...] = logistic(x)
        case Function.RELU6:
            y[...] = np.clip(x, 0, 6)
        case Function.HARD_SIGMOID:
            y[...] = _hard_logistic(x)
        case Function.HARD_SWISH:
            y[...] = x * _hard_logistic(x)
        case Function.SILU:
            y[...] = x * logistic(x)
        case Function.GELU:
            y[...] = x * _normal(x)


def activation_backward(kept: Array, dy: Array, dx: Array, function: Function) -> None:
    x = y = kept
    match function:
        case Function.RELU:
            dx[...] = dy * (y > 0)
        case Function.TANH:
            dx[...] = dy * (1 - y * y)
        case Function.SIGMOID:
            dx[...] = dy * y * (1 - y)
        case Function.RELU6:
            dx[...] = dy * ((y > 0) & (y < 6))
        case Function.HARD_SIGMOID:
            dx[...] = dy * ((y > 0) & (y < 1)) / 6
        case Function.HARD_SWISH:
            dx[...] = dy * np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0)
        case Function.SILU:
            dx[...] = dy * logistic(x) * (1 + x * logistic(-x))
        case Function.GELU:
            dx[...] = dy * (_normal(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi))
