"""The loss of a mask, and each pixel's class. They take one sample at a time, since its enlarged scores are many."""

import numpy as np

from cnn_mr.backends.numpy.cursor import current_samples
from cnn_mr.backends.numpy.interpolation import enlarged, gathered
from cnn_mr.graph.ops.op import Array


def pixel_cross_entropy_loss(
    cursor: Array, labels: Array, x: Array, dx: Array, losses: Array, mean: bool, alpha: Array, factor: int, dice: float
) -> None:
    samples, count = current_samples(cursor, len(x))
    dx[...] = 0
    for number, mask in enumerate(_masks(labels, x, factor)[samples]):
        scores = enlarged(x[number], factor)
        gradients, is_labelled = np.zeros_like(scores), mask < len(scores)
        loss, gradients[:, is_labelled] = _summed_loss(scores[:, is_labelled], mask[is_labelled], alpha, dice)
        losses[samples.start + number] = loss / mask.size
        dx[number] = gathered(gradients, factor) / (mask.size * (count if mean else 1))


def store_classes(cursor: Array, x: Array, classes: Array, factor: int) -> None:
    samples, _ = current_samples(cursor, len(x))
    for scores, mask in zip(x, _masks(classes, x, factor)[samples], strict=False):
        mask[...] = enlarged(scores, factor).argmax(axis=0)


def _masks(vector: Array, x: Array, factor: int) -> Array:
    return vector.reshape(-1, factor * x.shape[2], factor * x.shape[3])


def _summed_loss(scores: Array, labels: Array, alpha: Array, dice: float) -> tuple[float, Array]:
    """And its gradient. `scores` are [class][pixel]."""
    targets = (labels == np.arange(len(scores))[:, None]).astype(scores.dtype)
    scores = scores - scores.max(axis=0)
    log_p = scores - np.log(np.exp(scores).sum(axis=0))
    p = np.exp(log_p)
    loss, gradients = -(alpha[labels] * targets * log_p).sum(), alpha[labels] * (p - targets)
    if dice and len(labels):
        areas = targets.sum(axis=1, keepdims=True)
        overlaps, totals = 2 * (p * targets).sum(axis=1, keepdims=True) + 1, p.sum(axis=1, keepdims=True) + areas + 1
        weights = dice * len(labels) * (areas > 0) / np.count_nonzero(areas)
        loss += (weights * (1 - overlaps / totals)).sum()
        slopes = weights * (overlaps / totals - 2 * targets) / totals
        gradients += p * (slopes - (p * slopes).sum(axis=0))
    return loss, gradients
