"""Dropout and stochastic depth."""

import numpy as np

from cnn_mr.backends.numpy.cursor import current_samples
from cnn_mr.graph.calls import Augment
from cnn_mr.graph.ops.op import Array


def _mixed(bits: Array) -> Array:
    """MurmurHash3's finaliser, in uint32."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return np.asarray(bits ^ bits >> 16)


def dropout_mask(
    cursor: Array, augmentations: Array, x: Array, y: Array, layer: int, threshold: int, scale: float, whole: bool
) -> None:
    samples, count = current_samples(cursor, len(x))
    seeds = augmentations.reshape(-1, len(Augment))[samples, Augment.SEED].astype(np.uint32)
    keys = _mixed(_mixed(seeds) + np.uint32(layer))
    hashes = _mixed(keys[:, None] + np.arange(x[0].size, dtype=np.uint32) * np.uint32(0 if whole else 0x9E3779B9))
    y[:count] = np.where((hashes >> 8 < threshold).reshape(x[:count].shape), 0, x[:count] * scale)
    y[count:] = 0
