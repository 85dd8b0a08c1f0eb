"""Resilient propagation."""

from typing import Literal

import numpy as np

from cnn_mr.descriptions import Fraction, Positive
from cnn_mr.graph.ops.op import Array
from cnn_mr.training.optimizers.optimizer import Optimizer, Point, Step


class Rprop(Optimizer):
    """Each weight has its own step, which grows while its gradient keeps its sign  (iRprop−, Igel and Hüsken 2000)."""

    type: Literal["rprop"] = "rprop"
    learning_rate: Positive = 0.001
    grow: Positive = 1.2
    shrink: Fraction = 0.5
    min_step: Positive = 1e-7
    max_step: Positive = 0.01

    def step(self, at: Point, gradient: Array, loss: float, iteration: int) -> Step:
        agreement = np.sign(gradient) * at.state.get("sign", 0.0)
        change = np.select([agreement > 0, agreement < 0], [self.grow, self.shrink], 1.0)
        size = np.clip(at.state.get("size", self.learning_rate) * change, self.min_step, self.max_step)
        sign = np.where(agreement < 0, 0.0, np.sign(gradient))
        return Step(at.weights - sign * size, {"sign": sign, "size": size}, loss)
