"""Where a tensor's values lie, when channels are in the lanes."""

import math
from dataclasses import dataclass

from cnn_mr.backends.native.lanes import LANES, whole_lanes
from cnn_mr.graph.tensors import Shape, Tensor

# The most channels of a tensor that is `Thin`.
THIN = 4
# As in kernels/channels_last/maps.h.
STRIP_ROWS = 4


@dataclass(frozen=True)
class InLanes(Tensor):
    """A copy with samples in the lanes. A tensor of one pixel has that layout anyway."""


@dataclass(frozen=True)
class Thin(Tensor):
    """A picture whose few channels are not padded, since only convolutions read it."""


def is_channels_last(tensor: Tensor) -> bool:
    return tensor.shape.area > 1 and not isinstance(tensor, InLanes)


def has_pixels(shape: Shape) -> bool:
    """Whether it has several, so that steps can take it."""
    return shape.area > 1


def blocks(channels: int) -> int:
    return math.ceil(channels / LANES)


def strips(shape: Shape) -> int:
    return math.ceil(shape.height / STRIP_ROWS)


def pitch(channels: int) -> int:
    """From one pixel to the next. A multiple of 1 KB would crowd the pixels into a few sets of the cache."""
    return (blocks(channels) + (blocks(channels) % 16 == 0)) * LANES


def pitch_of(tensor: Tensor) -> int:
    return tensor.shape.channels if isinstance(tensor, Thin) else pitch(tensor.shape.channels)


def room(tensor: Tensor) -> int:
    """One sample's share of the floats."""
    if is_channels_last(tensor):
        return tensor.shape.area * pitch_of(tensor)
    return math.ceil(whole_lanes(tensor.batch) * tensor.shape.size / tensor.batch)


def workspace(name: str, batch: int, floats: int) -> Tensor:
    """Memory of any layout. As a tensor, it gets a buffer for only as long as it is needed."""
    return Tensor(name, batch, Shape(math.ceil(floats / whole_lanes(batch)), 1, 1))
