"""Gradient descent with momentum. Its three names differ only in their defaults."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cnn_mr.descriptions import Fraction, NonNegative, Positive
from cnn_mr.graph.calls import SgdStep
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.tensors import Vector
from cnn_mr.training.optimizers.optimizer import Optimizer, Point, Step


class _Sgd(Optimizer):
    """v ← momentum·v + g;  w ← w − learning_rate·v, where g includes weight_decay·w  (Polyak 1964).

    With `nesterov`, the step is along g + momentum·v  (Sutskever et al. 2013).
    """

    learning_rate: Positive = 0.02
    momentum: Fraction = 0.9
    weight_decay: NonNegative = 0.0
    nesterov: bool = False

    @property
    def state_size(self) -> int:
        return 2 if self.momentum else 0

    def step(self, at: Point, gradient: Array, loss: float, iteration: int) -> Step:
        if self.weight_decay:
            gradient = gradient + self.weight_decay * at.weights
        if not self.momentum:
            return Step(at.weights - self.learning_rate * gradient, {}, loss)
        velocity = self.momentum * at.state.get("velocity", 0.0) + gradient
        direction = gradient + self.momentum * velocity if self.nesterov else velocity
        return Step(at.weights - self.learning_rate * direction, {"velocity": velocity}, loss)

    def lower(self, cursor: Vector, steps: int, weights: Vector, gradient: Vector, shares: Vector) -> SgdStep:
        schedule, velocity = Vector("schedule", steps), Vector("velocity", weights.size)
        settings = self.momentum, self.weight_decay, self.nesterov
        return SgdStep(cursor, schedule, weights, gradient, shares, velocity, *settings)

    def schedule(self, factors: NDArray[np.float64], earlier_steps: int = 0) -> NDArray[np.float64]:
        return self.learning_rate * factors


class Sgd(_Sgd):
    type: Literal["sgd"] = "sgd"


class Momentum(_Sgd):
    type: Literal["momentum"] = "momentum"
    learning_rate: Positive = 0.05


class GradientDescent(_Sgd):
    type: Literal["gradient_descent"] = "gradient_descent"
    learning_rate: Positive = 0.1
    momentum: Fraction = 0.0
