"""Where a tensor's values lie, when channels are in the lanes."""

import math
from dataclasses import dataclass

from cnn_mr.backends.native.lanes import LANES, whole_lanes
from cnn_mr.graph.tensors import Shape, Tensor

# A picture's few channels are not padded. Only a convolution reads such a tensor as it is.
THIN = 4
# As in kernels/channels_last/maps.h.
STRIP_ROWS = 4


@dataclass(frozen=True)
class InLanes(Tensor):
    """A copy with samples in the lanes. A tensor of one pixel has that layout anyway."""


def is_channels_last(tensor: Tensor) -> bool:
    return tensor.shape.area > 1 and not isinstance(tensor, InLanes)


def is_wide(shape: Shape) -> bool:
    """Whether every step can take it."""
    return shape.area > 1 and shape.channels > THIN


def blocks(channels: int) -> int:
    return math.ceil(channels / LANES)


def strips(shape: Shape) -> int:
    return math.ceil(shape.height / STRIP_ROWS)


def pitch(channels: int) -> int:
    """From one pixel to the next. A multiple of 1 KB would crowd the pixels into a few sets of the cache."""
    return channels if channels <= THIN else (blocks(channels) + (blocks(channels) % 16 == 0)) * LANES


def room(tensor: Tensor) -> int:
    """The floats that one sample takes."""
    return tensor.shape.area * pitch(tensor.shape.channels) if is_channels_last(tensor) else tensor.shape.size


def workspace(name: str, batch: int, floats: int) -> Tensor:
    """Memory of any layout. As a tensor, it gets a buffer for only as long as it is needed."""
    return Tensor(name, batch, Shape(math.ceil(floats / whole_lanes(batch)), 1, 1))
