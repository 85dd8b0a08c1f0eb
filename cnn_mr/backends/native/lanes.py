"""Tensors with 16 samples in the SIMD lanes, as [group][channel][row][column][sample]."""

import math

from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.tensors import Tensor

LANES = 16


def whole_lanes(count: int) -> int:
    return math.ceil(count / LANES) * LANES


def write_lanes(memory: Array, tensor: Tensor, values: Array) -> None:
    for group, lanes in enumerate(memory.reshape(-1, tensor.shape.size, LANES)):
        samples = values[group * LANES :][:LANES]
        lanes[:, : len(samples)] = samples.reshape(len(samples), -1).T
        lanes[:, len(samples) :] = 0  # Another tensor may have left something there, which a gradient would add up.


def read_lanes(memory: Array, tensor: Tensor) -> Array:
    transposed = memory.reshape(-1, tensor.shape.size, LANES).mT.copy()
    return transposed.reshape(-1, *tensor.shape)[: tensor.batch]
