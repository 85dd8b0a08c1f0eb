"""bfloat16 is the upper half of a float32. NumPy has no such type, so its bits are held as uint16."""

import numpy as np

from cnn_mr.graph.ops.op import Array

_NAN = 0x7FC0


def narrowed(values: Array) -> Array:
    """To the nearest bfloat16, and of two the even one."""
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    halves = ((bits + (0x7FFF + ((bits >> 16) & 1))) >> 16).astype(np.uint16)
    halves[np.isnan(values)] = _NAN  # Rounding could carry it over to zero or infinity.
    return halves


def widened(halves: Array) -> Array:
    return (halves.astype(np.uint32) << 16).view(np.float32)
