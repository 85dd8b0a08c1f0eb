"""Convolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cnn_mr.descriptions import Channels, Count, Whole
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops.op import Array, Exporter, Gradients, Op, Operands, Parameter, lecun_uniform
from cnn_mr.graph.ops.window import Window, pair
from cnn_mr.graph.tensors import Shape, Slice, Tensor, discarded, zeros
from cnn_mr.randomness import Draws


@dataclass(frozen=True)
class ConvForward(Call):
    """Cross-correlation. w: [output channel][input channel][row][column]."""

    writes = ("y",)

    x: Tensor
    w: Slice
    b: Slice
    y: Tensor
    window: Window


@dataclass(frozen=True)
class ConvBackward(Call):
    writes = ("dx",)

    dy: Tensor
    w: Slice
    dx: Tensor
    window: Window


@dataclass(frozen=True)
class ConvGradient(Call):
    x: Tensor
    dy: Tensor
    dw: Slice
    db: Slice
    window: Window


class Conv(Op):
    """One filter for each of the output's `channels`, over all the input's."""

    mixes_channels = True

    type: Literal["conv"] = "conv"
    channels: Channels
    size: Count | tuple[Count, Count] = 3
    stride: Count | tuple[Count, Count] = 1
    padding: Whole | tuple[Whole, Whole] | Literal["same", "auto"] = 0
    bias: bool = True

    def total_padding(self, shape: Shape) -> tuple[int, int]:
        height, width = pair(self.size)
        if self.padding == "same":
            return height - 1, width - 1
        if self.padding == "auto":
            return (0 if shape.height > height else height - 1), (0 if shape.width > width else width - 1)
        rows, columns = pair(self.padding)
        return 2 * rows, 2 * columns

    def window(self, shape: Shape) -> Window:
        rows, columns = self.total_padding(shape)
        return Window(*pair(self.size), *pair(self.stride), top=rows // 2, left=columns // 2)

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        [shape] = shapes
        rows, columns = self.total_padding(shape)
        return self.window(shape).slid_over(Shape(self.channels, shape.height + rows, shape.width + columns))

    def parameters(self, shape: Shape) -> list[Parameter]:
        weight = Parameter("weight", (self.channels, shape.channels, *pair(self.size)))
        return [weight, Parameter("bias", (self.channels,), shifts=True)] if self.bias else [weight]

    def initial_values(self, shape: Shape, draws: Draws) -> dict[str, Array]:
        fan_in = shape.channels * math.prod(pair(self.size))
        return {"weight": lecun_uniform(draws, fan_in, self.channels * fan_in)}

    def forward(self, at: Operands) -> list[Call]:
        w, b = at.parameters["weight"], at.parameters.get("bias", zeros(self.channels))
        return [ConvForward(at.x, w, b, at.y, self.window(at.x.shape))]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        dw, db = gradients.parameters["weight"], gradients.parameters.get("bias", discarded(self.channels))
        return [
            ConvGradient(at.x, gradients.dy, dw, db, self.window(at.x.shape)),
            ConvBackward(gradients.dy, at.parameters["weight"], gradients.dx, self.window(at.x.shape)),
        ]

    def export(self, onnx: Exporter) -> str:
        window, (rows, columns) = self.window(onnx.shape), self.total_padding(onnx.shape)
        pads = [window.top, window.left, rows - window.top, columns - window.left]
        geometry: dict[str, Any] = {"kernel_shape": window[:2], "strides": window[2:4], "pads": pads}
        return onnx.add("Conv", *onnx.inputs, *onnx.arrays.values(), **geometry)

    def sees_later_steps(self, shape: Shape) -> bool:
        return self.window(shape).width > 1 or self.output_shape([shape]).width != shape.width
