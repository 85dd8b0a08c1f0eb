"""Adam, with decoupled weight decay. Its two names differ only in their defaults."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cnn_mr.descriptions import Fraction, NonNegative, Positive
from cnn_mr.graph.calls import AdamStep
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.plan import squares_vector
from cnn_mr.graph.tensors import Vector
from cnn_mr.training.optimizers.optimizer import Optimizer, Point, Step


class _Adam(Optimizer):
    """w ← w − learning_rate·(m̂ / (√v̂ + epsilon) + weight_decay·w), from unbiased running means of g and g²

    (Kingma and Ba 2015; Loshchilov and Hutter 2019).
    """

    learning_rate: Positive = 0.002
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    epsilon: Positive = 1e-8
    weight_decay: NonNegative = 0.1

    def step(self, at: Point, gradient: Array, loss: float, iteration: int) -> Step:
        mean = self.beta1 * at.state.get("mean", 0.0) + (1 - self.beta1) * gradient
        square = self.beta2 * at.state.get("square", 0.0) + (1 - self.beta2) * gradient * gradient
        seen1, seen2 = (1 - math.prod([beta] * iteration) for beta in (self.beta1, self.beta2))
        direction = mean / seen1 / (np.sqrt(square / seen2) + self.epsilon)
        if self.weight_decay:
            direction += self.weight_decay * at.weights
        return Step(at.weights - self.learning_rate * direction, {"mean": mean, "square": square}, loss)

    def lower(self, cursor: Vector, steps: int, weights: Vector, gradient: Vector, shares: Vector) -> AdamStep:
        schedule = Vector("schedule", 3 * steps)
        moments = Vector("mean", weights.size), squares_vector(weights.size)
        settings = self.beta1, self.beta2, self.epsilon, self.weight_decay
        return AdamStep(cursor, schedule, weights, gradient, shares, *moments, *settings)

    def schedule(self, factors: NDArray[np.float64], earlier_steps: int = 0) -> NDArray[np.float64]:
        steps = len(factors)
        mean, square = _filled(self.beta1, steps), _filled(self.beta2, earlier_steps + steps)[earlier_steps:]
        return np.column_stack([self.learning_rate * factors, 1 / mean, 1 / square])

    def square_bias(self, steps: int) -> float:
        """The share of its true value that the running mean of g² has reached after so many steps."""
        return float(_filled(self.beta2, steps)[-1])


def _filled(beta: float, steps: int) -> NDArray[np.float64]:
    """1 − betaᵗ for each step. A running product rounds alike everywhere; pow() does not."""
    return np.asarray(1 - np.cumprod(np.full(steps, beta)))


class AdamW(_Adam):
    type: Literal["adamw"] = "adamw"


class Adam(_Adam):
    type: Literal["adam"] = "adam"
    learning_rate: Positive = 0.005
    beta2: Fraction = 0.99
    weight_decay: NonNegative = 0.0
