"""What is done with a batch's gradient."""

import numpy as np

from cnn_mr.graph.ops.op import Array


def accumulate(gradient: Array, total: Array) -> None:
    total += gradient


def average(cursor: Array, total: Array, gradient: Array, batch: int) -> None:
    gradient[:] = total / min(batch, cursor[1] - cursor[0] * batch)
    total[:] = 0


def sgd_step(
    cursor: Array,
    schedule: Array,
    weights: Array,
    gradient: Array,
    velocity: Array,
    momentum: float,
    weight_decay: float,
    nesterov: bool,
) -> None:
    velocity[:] = momentum * velocity + gradient + weight_decay * weights
    weights -= schedule[cursor[0]] * (momentum * velocity + gradient + weight_decay * weights if nesterov else velocity)


def adam_step(
    cursor: Array,
    schedule: Array,
    weights: Array,
    gradient: Array,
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
    weights -= learning_rate * (
        mean * unbias_mean / (np.sqrt(square * unbias_square) + epsilon) + weight_decay * weights
    )
