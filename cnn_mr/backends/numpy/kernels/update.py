"""What is done with a batch's gradient."""

import numpy as np

from cnn_mr.graph.ops.op import Array


def accumulate(gradient: Array, total: Array) -> None:
    total += gradient


def average(cursor: Array, total: Array, gradient: Array, batch: int) -> None:
    gradient[:] = total / min(batch, cursor[1] - cursor[0] * batch)
    total[:] = 0


def sum_squares(gradient: Array, sums: Array) -> None:
    sums[0] = np.square(gradient, dtype=np.float64).sum()


def clip_gradient(gradient: Array, sums: Array, limit: float) -> None:
    gradient *= min(1.0, limit / np.sqrt(sums.sum()))


def _rates(learning_rate: Array, shares: Array) -> Array:
    return learning_rate * shares if len(shares) > 1 else learning_rate


def sgd_step(
    cursor: Array,
    schedule: Array,
    weights: Array,
    gradient: Array,
    shares: Array,
    velocity: Array,
    momentum: float,
    weight_decay: float,
    nesterov: bool,
) -> None:
    velocity[:] = momentum * velocity + gradient + weight_decay * weights
    step = momentum * velocity + gradient + weight_decay * weights if nesterov else velocity
    weights -= _rates(schedule[cursor[0]], shares) * step


def adam_step(
    cursor: Array,
    schedule: Array,
    weights: Array,
    gradient: Array,
    shares: Array,
    mean: Array,
    square: Array,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float,
) -> None:
    learning_rate, unbias_mean, unbias_square = schedule.reshape(-1, 3)[cursor[0]]
    mean[:] = beta1 * mean + (1 - beta1) * gradient
    square[:] = beta2 * square + (1 - beta2) * gradient * gradient
    weights -= _rates(learning_rate, shares) * (
        mean * unbias_mean / (np.sqrt(square * unbias_square) + epsilon) + weight_decay * weights
    )
