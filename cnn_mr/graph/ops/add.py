"""The sum of several layers' outputs."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal

from cnn_mr.graph.calls import Call, Reusable, Written
from cnn_mr.graph.ops.op import Exporter, Gradients, Misfit, Op, Operands
from cnn_mr.graph.tensors import Shape, Tensor


class AddTensors(Call):
    """y = a + b. It also adds up the gradients that a tensor gets from its readers."""

    a: Reusable[Tensor]
    b: Reusable[Tensor]
    y: Written[Tensor]


class Add(Op):
    joins = True

    type: Literal["add"] = "add"

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        if len(set(shapes)) > 1:
            raise Misfit("needs inputs of one shape")
        return shapes[0]

    def forward(self, at: Operands) -> list[Call]:
        totals = [at.x, *(at.temporary(f"sum {number}", at.y.shape) for number in range(2, len(at.inputs))), at.y]
        return [AddTensors(*operands) for operands in zip(totals[:-1], at.inputs[1:], totals[1:], strict=True)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        return []

    def export(self, onnx: Exporter) -> str:
        return reduce(lambda total, term: onnx.add("Add", total, term), onnx.inputs)
