"""Slices and shuffles of channels."""

import numpy as np

from cnn_mr.graph.ops.op import Array


def take_channels(x: Array, y: Array, shift: int, groups: int) -> None:
    places, channels = np.arange(y.shape[1]), x.shape[1]
    sources = shift + places % groups * (channels // groups) + places // groups
    exists = (sources >= 0) & (sources < channels)
    y[:, exists], y[:, ~exists] = x[:, sources[exists]], 0
