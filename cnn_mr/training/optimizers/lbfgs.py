"""L-BFGS (Liu and Nocedal 1989), unrolled so that each iteration evaluates one trial point."""

import math
from typing import Literal

import numpy as np

from cnn_mr.descriptions import Count
from cnn_mr.graph.ops.op import Array
from cnn_mr.training.optimizers.optimizer import Optimizer, Point, Step

SUFFICIENT_DECREASE = 1e-4
FIRST_STEP = 0.5
# A step this much shorter than the model's own means that the model is wrong.
SHORTEST_FRACTION = 1e-4


class Lbfgs(Optimizer):
    """The weights are the last accepted point, so the loss never rises. The next trial point is part of the state."""

    sliceable = tolerates_noise = False
    probe_key = "trial"

    type: Literal["lbfgs"] = "lbfgs"
    memory: Count = 20

    @property
    def state_size(self) -> int:
        return 2 * self.memory + 3

    def step(self, at: Point, gradient: Array, loss: float, iteration: int) -> Step:
        if not at.state:
            return _search_from(at.weights, gradient, loss)
        state = at.state
        move = state["trial"].astype(np.float64) - at.weights
        slope, rise = _dot(state["gradient"], move), loss - float(state["loss"])
        if rise <= min(0.0, SUFFICIENT_DECREASE * slope) and np.isfinite(gradient).all():
            moves, changes, change = state["moves"], state["changes"], gradient - state["gradient"]
            if _dot(move, change) > 1e-6 * math.sqrt(_dot(move, move) * _dot(change, change)):
                moves = np.vstack([moves, move], dtype=np.float32)[-self.memory :]
                changes = np.vstack([changes, change], dtype=np.float32)[-self.memory :]
            return _search_from(state["trial"], gradient, loss, moves, changes)

        # Go back towards the minimum of the parabola through both losses and the slope.
        shrink = min(0.5, max(0.1, slope / (2 * (slope - rise)))) if math.isfinite(rise) and rise > slope else 0.1
        fraction = state["fraction"] * shrink
        if fraction < SHORTEST_FRACTION and len(state["moves"]):
            return _search_from(at.weights, state["gradient"], float(state["loss"]))
        trial = (at.weights + shrink * move).astype(np.float32)
        return Step(at.weights, {**state, "trial": trial, "fraction": np.asarray(fraction)}, float(state["loss"]))


def _search_from(
    weights: Array, gradient: Array, loss: float, moves: Array | None = None, changes: Array | None = None
) -> Step:
    if moves is None or changes is None:
        moves = changes = np.empty((0, len(weights)), np.float32)
    trial = (weights - _inverse_hessian_times(gradient, moves, changes)).astype(np.float32)
    scalars = {"loss": np.asarray(loss), "fraction": np.asarray(1.0)}
    return Step(weights, {"trial": trial, "gradient": gradient, "moves": moves, "changes": changes, **scalars}, loss)


def _inverse_hessian_times(gradient: Array, moves: Array, changes: Array) -> Array:
    """The two-loop recursion."""
    if not len(moves):
        return gradient * (FIRST_STEP / (math.sqrt(_dot(gradient, gradient)) or 1.0))
    pairs = [(move, change, _dot(move, change)) for move, change in zip(moves, changes, strict=True)]
    result, shares = gradient.copy(), []
    for move, change, curvature in reversed(pairs):
        shares.append(_dot(move, result) / curvature)
        result -= np.float64(shares[-1]) * change
    result *= pairs[-1][2] / _dot(changes[-1], changes[-1])
    for (move, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        result += np.float64(share - _dot(change, result) / curvature) * move
    return result


def _dot(a: Array, b: Array) -> float:
    """Added from first to last. BLAS and `sum` choose their order by processor and version."""
    return float(np.cumsum(np.multiply(a, b, dtype=np.float64))[-1])
