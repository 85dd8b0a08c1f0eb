"""Several layers' channels, one after another."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

from cnn_mr.graph.calls import Call, Written
from cnn_mr.graph.ops.op import Exporter, Gradients, Misfit, Op, Operands
from cnn_mr.graph.tensors import Shape, Tensor


class CopyChannels(Call):
    """Channel c of y becomes channel c + shift of x. Where x has no such channel, y stays as it is."""

    x: Tensor
    y: Written[Tensor]
    shift: int


class Concat(Op):
    joins = True

    type: Literal["concat"] = "concat"

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        if len({shape[1:] for shape in shapes}) > 1:
            raise Misfit("needs inputs of one height and width")
        return shapes[0]._replace(channels=sum(shape.channels for shape in shapes))

    def forward(self, at: Operands) -> list[Call]:
        return [CopyChannels(x, at.y, -start) for x, start in _with_starts(at.inputs)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        return [CopyChannels(gradients.dy, dx, start) for dx, start in _with_starts(gradients.inputs)]

    def export(self, onnx: Exporter) -> str:
        return onnx.add("Concat", *onnx.inputs, axis=1)


def _with_starts(parts: Sequence[Tensor]) -> list[tuple[Tensor, int]]:
    return list(zip(parts, accumulate((part.shape.channels for part in parts), initial=0), strict=False))
