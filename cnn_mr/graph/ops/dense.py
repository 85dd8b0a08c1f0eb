"""Dense layers, over a whole input or over each step of a sequence."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from cnn_mr.descriptions import Count
from cnn_mr.graph.calls import Call, Written
from cnn_mr.graph.ops.conv import Conv
from cnn_mr.graph.ops.layer import FACTOR, Builder, Layer, Value
from cnn_mr.graph.ops.op import Array, Exporter, Gradients, Op, Operands, Parameter, lecun_uniform
from cnn_mr.graph.tensors import Shape, Slice, Tensor, discarded, zeros
from cnn_mr.randomness import Draws


class DenseForward(Call):
    """w: [output][input], with the input flattened as (channel, row, column)."""

    x: Tensor
    w: Slice
    b: Slice
    y: Written[Tensor]


class DenseBackward(Call):
    dy: Tensor
    w: Slice
    dx: Written[Tensor]


class DenseGradient(Call):
    x: Tensor
    dy: Tensor
    dw: Slice
    db: Slice


class _Units(Layer):
    """With a `rank`, the weights are a product of two factors."""

    units: Count | Literal["classes"]
    rank: Count | None = None
    bias: bool = True

    def units_in(self, graph: Builder) -> int:
        return graph.classes if self.units == "classes" else self.units

    def rank_key(self, kind: str) -> str | None:
        return None if self.rank else "rank"


class Dense(_Units, Op):
    """`units` neurons, each connected to the whole input."""

    mixes_channels = True

    type: Literal["dense"] = "dense"

    def build(self, graph: Builder, inputs: Sequence[Value]) -> Value:
        if self.rank:
            inputs = [graph.add(Dense(units=self.rank, bias=False), *inputs, kind=FACTOR)]
        return graph.add(Dense(units=self.units_in(graph), bias=self.bias), *inputs)

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        return Shape(int(self.units), 1, 1)

    def parameters(self, shape: Shape) -> list[Parameter]:
        weight = Parameter("weight", (int(self.units), shape.size))
        return [weight, Parameter("bias", (int(self.units),), shifts=True)] if self.bias else [weight]

    def initial_values(self, shape: Shape, draws: Draws) -> dict[str, Array]:
        return {"weight": lecun_uniform(draws, shape.size, int(self.units) * shape.size)}

    def forward(self, at: Operands) -> list[Call]:
        return [DenseForward(at.x, at.parameters["weight"], at.parameters.get("bias", zeros(int(self.units))), at.y)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        dw, db = gradients.parameters["weight"], gradients.parameters.get("bias", discarded(int(self.units)))
        return [
            DenseGradient(at.x, gradients.dy, dw, db),
            DenseBackward(gradients.dy, at.parameters["weight"], gradients.dx),
        ]

    def export(self, onnx: Exporter) -> str:
        product = onnx.add("Gemm", onnx.add("Flatten", *onnx.inputs), *onnx.arrays.values(), transB=1)
        return onnx.add("Unsqueeze", product, np.array([2, 3], np.int64))

    def sees_later_steps(self, shape: Shape) -> bool:
        return True


class StepDense(_Units):
    """One dense layer, applied to each column. That is a convolution whose window is a column."""

    type: Literal["step_dense"] = "step_dense"

    def build(self, graph: Builder, inputs: Sequence[Value]) -> Value:
        [x] = inputs
        if self.rank:
            x = graph.add(Conv(channels=self.rank, size=(x.shape.height, 1), bias=False), x, kind=FACTOR)
        conv = Conv(channels=self.units_in(graph), size=(x.shape.height, 1), bias=self.bias)
        return graph.add(conv, x, kind=self.type)
