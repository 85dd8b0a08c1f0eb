"""Functions that are applied to each neuron on its own."""

import math
from enum import IntEnum
from typing import Literal

import numpy as np

from cnn_mr.graph.calls import Call, Reusable, Written
from cnn_mr.graph.ops.op import Exporter, Gradients, Op, Operands
from cnn_mr.graph.tensors import Tensor


class Function(IntEnum):
    RELU = 0
    TANH = 1
    SIGMOID = 2
    RELU6 = 3  # x, held between 0 and 6
    HARD_SIGMOID = 4  # x / 6 + ½, held between 0 and 1
    HARD_SWISH = 5  # x × hard_sigmoid(x)
    SILU = 6  # x × sigmoid(x)
    GELU = 7  # x × Φ(x), where Φ is the normal distribution's cumulative function

    @property
    def keeps_input(self) -> bool:
        """Whether its slope cannot be told from its output."""
        return self in (Function.HARD_SWISH, Function.SILU, Function.GELU)


class ActivationForward(Call):
    x: Reusable[Tensor]
    y: Written[Tensor]
    function: Function


class ActivationBackward(Call):
    """`kept` is the forward pass's output, whose memory the input can share, unless the function `keeps_input`."""

    kept: Tensor
    dy: Reusable[Tensor]
    dx: Written[Tensor]
    function: Function


class Activation(Op):
    """One function applied to every neuron."""

    is_activation = True

    type: Literal["relu", "tanh", "sigmoid", "relu6", "hard_sigmoid", "hard_swish", "silu", "gelu"]

    @property
    def function(self) -> Function:
        return Function[self.type.upper()]

    def forward(self, at: Operands) -> list[Call]:
        return [ActivationForward(at.x, at.y, self.function)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        kept = at.x if self.function.keeps_input else at.y
        return [ActivationBackward(kept, gradients.dy, gradients.dx, self.function)]

    def export(self, onnx: Exporter) -> str:
        [x] = onnx.inputs
        zero, half, one, root_two, six = (np.array(value, np.float32) for value in (0, 0.5, 1, math.sqrt(2), 6))
        match self.function:
            case Function.RELU6:
                return onnx.add("Clip", x, zero, six)
            case Function.HARD_SIGMOID | Function.HARD_SWISH:
                gate = onnx.add("HardSigmoid", x, alpha=1 / 6)
                return gate if self.function is Function.HARD_SIGMOID else onnx.add("Mul", x, gate)
            case Function.SILU:
                return onnx.add("Mul", x, onnx.add("Sigmoid", x))
            case Function.GELU:
                gate = onnx.add("Add", onnx.add("Erf", onnx.add("Div", x, root_two)), one)
                return onnx.add("Mul", onnx.add("Mul", x, gate), half)
        return onnx.add(self.type.capitalize(), x)
