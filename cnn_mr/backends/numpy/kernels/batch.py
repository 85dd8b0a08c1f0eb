"""Moves a batch of samples in, and their scores out."""

import numpy as np

from cnn_mr.backends.numpy.cursor import current_samples
from cnn_mr.graph.calls import Augment
from cnn_mr.graph.ops.op import Array


def load_batch(
    cursor: Array, pixels: Array, order: Array, augmentations: Array, scale: Array, offset: Array, y: Array
) -> None:
    batch, channels, height, width = y.shape
    samples, count = current_samples(cursor, batch)
    images = pixels.reshape(-1, channels, height, width)[order[samples]]
    y[count:] = 0
    rows, columns = np.arange(height), np.arange(width)
    for n, augmentation in enumerate(augmentations.reshape(-1, len(Augment))[samples].tolist()):
        down, right, mirror, blank_rows, blank_columns, top, left, hole, _ = augmentation
        image = images[n, :, :, ::-1] if mirror else images[n]
        moved = image.take(rows - down, 1, mode="clip").take(columns - right, 2, mode="clip")
        y[n] = moved * scale[:, None, None] + offset[:, None, None]
        y[n, :, (rows < blank_rows) | (rows >= height + blank_rows)] = 0
        y[n, :, :, (columns < blank_columns) | (columns >= width + blank_columns)] = 0
        y[n, :, max(top, 0) : max(top + hole, 0), max(left, 0) : max(left + hole, 0)] = 0


def load_features(cursor: Array, features: Array, order: Array, y: Array) -> None:
    samples, count = current_samples(cursor, len(y))
    y[:count], y[count:] = features.view(np.float32).reshape(-1, *y.shape[1:])[order[samples]], 0


def store_scores(cursor: Array, x: Array, scores: Array) -> None:
    samples, count = current_samples(cursor, len(x))
    scores.reshape(-1, *x.shape[1:])[samples] = x[:count]


def next_batch(cursor: Array) -> None:
    cursor[0] += 1
