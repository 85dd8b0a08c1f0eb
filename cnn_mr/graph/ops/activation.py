"""ReLU, tanh and sigmoid."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops.op import Exporter, Gradients, Op, Operands
from cnn_mr.graph.tensors import Tensor


class Function(IntEnum):
    RELU = 0
    TANH = 1
    SIGMOID = 2


@dataclass(frozen=True)
class ActivationForward(Call):
    writes, may_overwrite = ("y",), ("x",)

    x: Tensor
    y: Tensor
    function: Function


@dataclass(frozen=True)
class ActivationBackward(Call):
    """It reads the output, so that the input need not be kept."""

    writes, may_overwrite = ("dx",), ("dy",)

    y: Tensor
    dy: Tensor
    dx: Tensor
    function: Function


class Activation(Op):
    """One function applied to every neuron."""

    is_activation = True

    type: Literal["relu", "tanh", "sigmoid"]

    def forward(self, at: Operands) -> list[Call]:
        return [ActivationForward(at.x, at.y, Function[self.type.upper()])]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        return [ActivationBackward(at.y, gradients.dy, gradients.dx, Function[self.type.upper()])]

    def export(self, onnx: Exporter) -> str:
        return onnx.add(self.type.capitalize(), *onnx.inputs)
