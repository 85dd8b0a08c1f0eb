"""Enlarging by a whole factor, and the gradient of that."""

import numpy as np

from cnn_mr.graph.ops.op import Array


def enlarged(x: Array, factor: int, bilinear: bool = True) -> Array:
    """Along the last two axes. Equal maps stay equal to the last bit, which a matrix product would not promise."""
    for axis in (-2, -1):
        before, after, share = _neighbours(x.shape[axis], factor, bilinear)
        first, share = x.take(before, axis), share.astype(x.dtype).reshape(-1, *[1] * (-1 - axis))
        x = first + share * (x.take(after, axis) - first) if bilinear else first
    return x


def gathered(dy: Array, factor: int, bilinear: bool = True) -> Array:
    """The gradient of what was `enlarged`."""
    rows, columns = (_matrix(side // factor, factor, bilinear).astype(dy.dtype) for side in dy.shape[-2:])
    return np.asarray(rows.T @ dy @ columns)


def _neighbours(side: int, factor: int, bilinear: bool) -> tuple[Array, Array, Array]:
    """For each output, the two inputs that it lies between, and the share of the second."""
    outputs = np.arange(side * factor)
    places = ((outputs + 0.5) / factor - 0.5).clip(0, side - 1) if bilinear else outputs // factor
    before = places.astype(int)
    return before, np.minimum(before + 1, side - 1), places - before


def _matrix(side: int, factor: int, bilinear: bool) -> Array:
    before, after, share = (column[:, None] for column in _neighbours(side, factor, bilinear))
    return np.asarray((1 - share) * (before == np.arange(side)) + share * (after == np.arange(side)))
