"""Adam, with decoupled weight decay. Its two names differ only in their defaults."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cnn_mr.descriptions import Fraction, NonNegative, Positive
from cnn_mr.graph.calls import AdamStep
from cnn_mr.graph.ops.op import Array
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
        moments = Vector("mean", weights.size), Vector("square", weights.size)
        settings = self.beta1, self.beta2, self.epsilon, self.weight_decay
        return AdamStep(cursor, schedule, weights, gradient, shares, *moments, *settings)

    def schedule(self, factors: NDArray[np.float64]) -> NDArray[np.float64]:
        # A running product rounds alike everywhere; pow() does not.
        powers = np.cumprod(np.tile([self.beta1, self.beta2], (len(factors), 1)), axis=0)
        return np.column_stack([self.learning_rate * factors, 1 / (1 - powers)])


class AdamW(_Adam):
    type: Literal["adamw"] = "adamw"


class Adam(_Adam):
    type: Literal["adam"] = "adam"
    learning_rate: Positive = 0.005
    beta2: Fraction = 0.99
    weight_decay: NonNegative = 0.0
