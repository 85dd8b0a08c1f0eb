"""Losses for one class of each sample, or of each of its steps."""

import math
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cnn_mr.descriptions import Fraction, NonNegative
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses.class_weights import ClassWeighted
from cnn_mr.graph.losses.loss import Loss, LossCall
from cnn_mr.graph.ops.op import Exporter
from cnn_mr.graph.tensors import Vector

LEAST_SCORE = 1e-6


class CrossEntropyLoss(LossCall):
    """−Σ t log softmax(x), where t = (1 − smoothing) × one-hot + smoothing / classes."""

    smoothing: float


class SquaredErrorLoss(LossCall):
    """½ Σ (x − one-hot)²."""


class FocalLoss(LossCall):
    """−alpha[label] × weight × log p, where p is the label's probability under softmax(x).

    The weight is (1 − p)^gamma, or, if `sigmoid`, logistic(steepness × (midpoint − p)). It is differentiated too.
    """

    alpha: Vector
    sigmoid: bool
    gamma: float
    steepness: float
    midpoint: float


class CrossEntropy(Loss):
    """Softmax cross-entropy, with label smoothing (Szegedy et al. 2016)."""

    type: Literal["cross_entropy"] = "cross_entropy"
    label_smoothing: Fraction = 0.0

    def lower(self, operands: LossCall, graph: Graph) -> LossCall:
        return CrossEntropyLoss(**vars(operands), smoothing=self.label_smoothing)

    def floor(self, classes: int) -> float:
        """The entropy of the smoothed label."""
        other = self.label_smoothing / classes
        label = 1 - self.label_smoothing + other
        entropy = -label * math.log(label) - (classes - 1) * other * math.log(other) if other else 0.0
        # L-BFGS computes with the loss, and C libraries differ in a logarithm's last bit.
        return round(entropy, 9)


class SquaredError(Loss):
    """Half the squared distance between the outputs and the one-hot label."""

    takes_logits = False

    type: Literal["squared_error"] = "squared_error"

    def lower(self, operands: LossCall, graph: Graph) -> LossCall:
        return SquaredErrorLoss(**vars(operands))

    def probabilities(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """The outputs already estimate them, but may be negative, and need not add up to one."""
        positive = np.maximum(scores, np.float32(LEAST_SCORE))
        return np.asarray(positive / positive.sum(axis=1, keepdims=True))

    def export(self, onnx: Exporter) -> str:
        positive = onnx.add("Max", *onnx.inputs, np.array(LEAST_SCORE, np.float32))
        return onnx.add("Div", positive, onnx.add("ReduceSum", positive, np.array([1], np.int64)))


class _Focal(ClassWeighted):
    def _call(self, operands: LossCall, sigmoid: bool, gamma: float, steepness: float, midpoint: float) -> LossCall:
        [alpha] = self.constants()
        return FocalLoss(
            **vars(operands), alpha=alpha, sigmoid=sigmoid, gamma=gamma, steepness=steepness, midpoint=midpoint
        )


class Focal(_Focal):
    """−alpha (1 − p)^gamma log p  (Lin et al. 2017)."""

    type: Literal["focal"] = "focal"
    gamma: Annotated[NonNegative, Field(le=100)] = 2.0

    def lower(self, operands: LossCall, graph: Graph) -> LossCall:
        return self._call(operands, False, self.gamma, 0.0, 0.0)


class SigmoidFocal(_Focal):
    """−alpha logistic(steepness × (midpoint − p)) log p. The definition is ours."""

    type: Literal["sigmoid_focal"] = "sigmoid_focal"
    steepness: Annotated[NonNegative, Field(le=1000)] = 10.0
    midpoint: Annotated[NonNegative, Field(le=1)] = 0.5

    def lower(self, operands: LossCall, graph: Graph) -> LossCall:
        return self._call(operands, True, 0.0, self.steepness, self.midpoint)
