"""The serial part of recurrent layers, as its formulas."""

import numpy as np

from cnn_mr.backends.numpy.kernels.activation import logistic
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.ops.recurrent import Cell


def _step(cell: Cell, p: list[Array], s: list[Array], h: Array) -> tuple[Array, list[Array]]:
    """The new state, and the gates."""
    match cell:
        case Cell.RNN:
            h = np.tanh(p[0] + s[0])
            return h, [h]
        case Cell.GRU:
            r, z = logistic(p[0] + s[0]), logistic(p[1] + s[1])
            n = np.tanh(p[2] + r * s[2])
            return (1 - z) * n + z * h, [r, z, n, s[2]]
        case Cell.LRU:
            f, c = logistic(p[0] + s[0]), np.tanh(p[1])
            return (1 - f) * h + f * c, [f, c]


def _step_back(cell: Cell, gates: list[Array], h: Array, dh: Array) -> tuple[list[Array], list[Array], Array]:
    """The gradients of p and of s, and the part of the old state's gradient that does not pass through U."""
    match cell:
        case Cell.RNN:
            dp = dh * (1 - gates[0] ** 2)
            return [dp], [dp], np.zeros_like(dh)
        case Cell.GRU:
            r, z, n, s = gates
            dn = dh * (1 - z) * (1 - n * n)
            dr, dz = dn * s * r * (1 - r), dh * (h - n) * z * (1 - z)
            return [dr, dz, dn], [dr, dz, dn * r], dh * z
        case Cell.LRU:
            f, c = gates
            df = dh * (c - h) * f * (1 - f)
            return [df, dh * f * (1 - c * c)], [df], dh * (1 - f)


def _of_direction(tensor: Array, direction: int, count: int) -> Array:
    """One direction's channels, as a view of [sample][channel][step]."""
    return tensor.reshape(*tensor.shape[:2], -1)[:, direction * count :][:, :count]


def recurrence_forward(
    x: Array,
    w: Array,
    b: Array,
    start: Array,
    y: Array,
    previous: Array,
    gates: Array,
    inner: Array,
    cell: Cell,
    direction: int,
    rank: int,
    keep: bool,
) -> None:
    _, units, _, steps = previous.shape
    x, y = _of_direction(x, direction, cell.projected * units), _of_direction(y, direction, units)
    h = start[:, :, 0, 0]
    left, right = np.split(w.reshape(-1, rank or units), [len(b)])
    for t in range(steps)[:: -1 if direction else 1]:
        previous[:, :, 0, t] = fed = h
        if rank:
            inner[:, :, 0, t] = fed = h @ right
        h, kept = _step(cell, np.hsplit(x[:, :, t], cell.projected), np.hsplit(fed @ left.T + b, cell.fed_back), h)
        y[:, :, t % y.shape[2]], gates[:, :, 0, t] = h, np.hstack(kept)


def recurrence_backward(
    dy: Array,
    w: Array,
    previous: Array,
    gates: Array,
    dx: Array,
    ds: Array,
    dinner: Array,
    dstart: Array,
    cell: Cell,
    direction: int,
    rank: int,
) -> None:
    _, units, _, steps = previous.shape
    dx, dy = _of_direction(dx, direction, cell.projected * units), _of_direction(dy, direction, units)
    dh = np.zeros_like(dstart[..., 0, 0])
    left, right = np.split(w.reshape(-1, rank or units), [ds.shape[1]])
    for done, t in enumerate(range(steps)[:: 1 if direction else -1]):
        if done < dy.shape[2]:
            dh = dh + dy[:, :, t % dy.shape[2]]
        of_p, of_s, dh = _step_back(cell, np.hsplit(gates[:, :, 0, t], cell.gates), previous[:, :, 0, t], dh)
        dx[:, :, t], ds[:, :, 0, t] = np.hstack(of_p), np.hstack(of_s)
        fed = ds[:, :, 0, t] @ left
        if rank:
            dinner[:, :, 0, t], fed = fed, fed @ right.T
        dh = dh + fed
    dstart[:, :, 0, 0] = dh
