"""A user's own layer. This only names it: `runtime/host_calls.py` runs it."""

from collections.abc import Sequence
from typing import Literal

from cnn_mr.descriptions import Count, UserClass
from cnn_mr.errors import Error
from cnn_mr.graph.calls import Call, Written
from cnn_mr.graph.ops.op import Exporter, Gradients, Op, Operands, Parameter
from cnn_mr.graph.tensors import Shape, Slice, Tensor, Vector


class CustomCall(Call):
    on_host = True

    code: UserClass
    cursor: Vector
    x: Tensor
    w: Slice | None
    weight_shape: tuple[int, ...]


class CustomForward(CustomCall):
    y: Written[Tensor]


class CustomBackward(CustomCall):
    dy: Tensor
    dw: Slice | None
    dx: Written[Tensor]


class CustomLayer(UserClass, Op):
    """A run stores the shapes of the `output` and the `weights`, so that its checkpoints open without the code."""

    type: Literal["custom"] = "custom"
    output: tuple[Count, Count, Count] | None = None
    weights: tuple[Count, ...] | None = None

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        return Shape(*self.output) if self.output else shapes[0]

    def parameters(self, shape: Shape) -> list[Parameter]:
        return [Parameter("weight", self.weights)] if self.weights else []

    def forward(self, at: Operands) -> list[Call]:
        return [CustomForward(self, at.cursor, at.x, at.parameters.get("weight"), self.weights or (), at.y)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        w, dw = at.parameters.get("weight"), gradients.parameters.get("weight")
        return [CustomBackward(self, at.cursor, at.x, w, self.weights or (), gradients.dy, dw, gradients.dx)]

    def export(self, onnx: Exporter) -> str:
        raise Error(f"has a layer from {self.module}.py, and NumPy code cannot be exported to ONNX.")
