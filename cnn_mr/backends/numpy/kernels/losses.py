"""The losses, each as its formula."""

import numpy as np

from cnn_mr.backends.numpy.cursor import current_samples
from cnn_mr.graph.ops.op import Array


def _rows(cursor: Array, labels: Array, x: Array) -> tuple[slice, Array, Array]:
    """A row for each step of each sample that is present: their place in the block, outputs and one-hot labels."""
    samples, count = current_samples(cursor, len(x))
    _, classes, _, steps = x.shape
    rows = slice(samples.start * steps, samples.stop * steps)
    return rows, x[:count, :, 0].mT.reshape(-1, classes), (labels[rows, None] == np.arange(classes)).astype(x.dtype)


def _store_gradients(dx: Array, gradients: Array, mean: bool) -> None:
    _, classes, _, steps = dx.shape
    dx[...] = 0
    scaled = gradients / (len(gradients) if mean else steps)
    dx[: len(gradients) // steps, :, 0] = scaled.reshape(-1, steps, classes).mT


def cross_entropy_loss(
    cursor: Array, labels: Array, x: Array, dx: Array, losses: Array, mean: bool, smoothing: float
) -> None:
    rows, outputs, targets = _rows(cursor, labels, x)
    targets = targets * (1 - smoothing) + smoothing / x.shape[1]
    outputs = outputs - outputs.max(axis=1, keepdims=True)
    log_probabilities = outputs - np.log(np.exp(outputs).sum(axis=1, keepdims=True))
    losses[rows] = -(targets * log_probabilities).sum(axis=1)
    _store_gradients(dx, np.exp(log_probabilities) - targets, mean)


def squared_error_loss(cursor: Array, labels: Array, x: Array, dx: Array, losses: Array, mean: bool) -> None:
    rows, outputs, targets = _rows(cursor, labels, x)
    losses[rows] = 0.5 * ((outputs - targets) ** 2).sum(axis=1)
    _store_gradients(dx, outputs - targets, mean)


def focal_loss(
    cursor: Array,
    labels: Array,
    x: Array,
    dx: Array,
    losses: Array,
    mean: bool,
    alpha: Array,
    sigmoid: bool,
    gamma: float,
    steepness: float,
    midpoint: float,
) -> None:
    rows, outputs, targets = _rows(cursor, labels, x)
    outputs = outputs - outputs.max(axis=1, keepdims=True)
    total = np.exp(outputs).sum(axis=1, keepdims=True)
    others = np.exp(outputs) / total * (1 - targets)
    # 1 − p is summed, not subtracted, and −log p is taken from it while it is small, so both keep their digits.
    q = np.maximum(others.sum(axis=1), 1e-30)
    surprise = np.where(q < 0.5, -np.log1p(-q), np.log(total[:, 0]) - (outputs * targets).sum(axis=1))
    p = np.exp(-surprise)
    weight = 1 / (1 + np.exp(steepness * (p - midpoint))) if sigmoid else q**gamma
    fall = steepness * (1 - weight) if sigmoid else gamma / q  # −d log(weight) / dp
    weight = weight * alpha[labels[rows]]
    losses[rows] = weight * surprise
    _store_gradients(dx, (weight * (1 + fall * p * surprise))[:, None] * (others - q[:, None] * targets), mean)


def _with_targets(cursor: Array, labels: Array, x: Array) -> tuple[slice, Array, Array]:
    """As `_rows`, where each output has a target of its own."""
    samples, count = current_samples(cursor, len(x))
    return samples, x[:count, :, 0, 0], labels.reshape(-1, x.shape[1])[samples]


def binary_cross_entropy_loss(cursor: Array, labels: Array, x: Array, dx: Array, losses: Array, mean: bool) -> None:
    rows, outputs, targets = _with_targets(cursor, labels, x)
    losses[rows] = np.where(targets < 0, 0, np.logaddexp(0, outputs) - targets * outputs).sum(axis=1)
    _store_gradients(dx, np.where(targets < 0, 0, np.exp(-np.logaddexp(0, -outputs)) - targets), mean)


def huber_loss(cursor: Array, labels: Array, x: Array, dx: Array, losses: Array, mean: bool, delta: float) -> None:
    rows, outputs, targets = _with_targets(cursor, labels, x)
    slopes = np.clip(outputs - targets, -delta, delta)
    losses[rows] = (slopes * (outputs - targets - slopes / 2)).sum(axis=1)
    _store_gradients(dx, slopes, mean)


def ctc_loss(cursor: Array, labels: Array, x: Array, dx: Array, losses: Array, mean: bool, paths: Array) -> None:
    samples, count = current_samples(cursor, len(x))
    dx[...] = 0
    for n, padded in enumerate(labels.reshape(-1, x.shape[3])[samples]):
        logs, text = log_softmax(x[n, :, 0].T), padded[padded >= 0]
        states, before = arrivals(logs, text)
        after = arrivals(logs[::-1], text[::-1])[1][::-1, ::-1]
        through = before + logs[:, states] + after
        total = np.logaddexp.reduce(through[0])
        gradients = np.exp(logs).T
        np.subtract.at(gradients, states, np.exp(through - total).T)
        losses[samples.start + n], dx[n, :, 0] = -total, gradients / (count if mean else 1)


def log_softmax(scores: Array) -> Array:
    """Along the last axis."""
    scores = scores - scores.max(axis=-1, keepdims=True)
    return np.asarray(scores - np.log(np.exp(scores).sum(axis=-1, keepdims=True)))


def arrivals(logs: Array, text: Array) -> tuple[Array, Array]:
    """CTC's states, which are the labels with blanks around them, and the log probability of entering each, by step.

    `logs` is [step][class]. A path stays in its state, moves on by one, or skips the blank between different labels.
    """
    states = np.full(2 * len(text) + 1, logs.shape[1] - 1)
    states[1::2] = text
    entering = np.full((len(logs), len(states)), -np.inf, logs.dtype)
    entering[0, :2] = 0
    for step in range(1, len(logs)):
        now = entering[step]
        now[:] = left = entering[step - 1] + logs[step - 1, states]
        now[1:] = np.logaddexp(now[1:], left[:-1])
        now[2:] = np.logaddexp(now[2:], np.where(states[2:] != states[:-2], left[:-2], -np.inf))
    return states, entering
