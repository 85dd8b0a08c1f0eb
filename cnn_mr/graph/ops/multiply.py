"""The product of two layers' outputs, such as feature maps and the gates of a squeeze-and-excitation block."""

from collections.abc import Sequence
from typing import Literal

from cnn_mr.graph.calls import Call, Reusable, Written
from cnn_mr.graph.ops.op import Exporter, Gradients, Misfit, Op, Operands
from cnn_mr.graph.tensors import Shape, Tensor


class MultiplyTensors(Call):
    """y = x × gate. A gate of one channel, or of one neuron for each channel, is repeated to fit."""

    x: Reusable[Tensor]
    gate: Tensor
    y: Written[Tensor]


class GateGradient(Call):
    """dgate = Σ x × dy, over the neurons that each of the gate's was repeated for."""

    x: Tensor
    dy: Tensor
    dgate: Written[Tensor]


class Multiply(Op):
    joins = True

    type: Literal["multiply"] = "multiply"

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        gate, *_, whole = sorted(shapes, key=lambda shape: shape.size)
        if len(shapes) > 2 or gate.channels not in (1, whole.channels) or gate[1:] not in ((1, 1), whole[1:]):
            raise Misfit("needs two inputs of one shape, except that the smaller may have one channel or be 1×1")
        return whole

    def forward(self, at: Operands) -> list[Call]:
        return [MultiplyTensors(*_gate_last(at.inputs), at.y)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        (x, gate), (dx, dgate) = _gate_last(at.inputs), _gate_last(gradients.inputs)
        return [GateGradient(x, gradients.dy, dgate), MultiplyTensors(gradients.dy, gate, dx)]

    def export(self, onnx: Exporter) -> str:
        return onnx.add("Mul", *onnx.inputs)


def _gate_last(tensors: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    first, second = tensors
    return (second, first) if first.shape.size < second.shape.size else (first, second)
