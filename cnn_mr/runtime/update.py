"""What a back end does with each batch's gradient in training."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cnn_mr.graph.calls import Call, ClipGradient, OptimizerStep, SumSquares
from cnn_mr.graph.tensors import Vector

PARTIAL_SUMS = 256


class StepKernel(Protocol):
    """An optimiser that a back end can run after each batch."""

    def lower(self, cursor: Vector, steps: int, weights: Vector, gradient: Vector, shares: Vector) -> OptimizerStep: ...

    def schedule(self, factors: NDArray[np.float64], earlier_steps: int = 0) -> NDArray[np.float64]:
        """The kernel's numbers for each step, learning rate first, given the share of the full rate that each gets.

        Adam's mean squares, but no other state, may come from `earlier_steps`.
        """


class Update(NamedTuple):
    """A gradient longer than `clip` is shortened first. `shares` give each weight its part of the learning rate.

    With `scale_short_batches`, a batch that is not full takes a step in proportion to its samples.
    """

    optimizer: StepKernel
    clip: float | None = None
    shares: NDArray[np.float32] | None = None
    scale_short_batches: bool = False

    def lower(
        self, cursor: Vector, steps: int, weights: Vector, gradient: Vector, shares: Vector
    ) -> tuple[list[Call], Vector]:
        """The calls, and the vector that is to hold the optimiser's schedule."""
        sums, shares = Vector("squares", PARTIAL_SUMS, "float64"), Vector("alike", 1) if self.shares is None else shares
        step = self.optimizer.lower(cursor, steps, weights, gradient, shares)
        clipping = [SumSquares(gradient, sums), ClipGradient(gradient, sums, self.clip)] if self.clip else []
        return [*clipping, step], step.schedule
