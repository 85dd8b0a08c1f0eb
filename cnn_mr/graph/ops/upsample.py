"""Enlarges feature maps by a whole factor."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from cnn_mr.descriptions import Count
from cnn_mr.graph.calls import Call, Written
from cnn_mr.graph.ops.op import Exporter, Gradients, Op, Operands
from cnn_mr.graph.tensors import Shape, Tensor

MAX_FACTOR = 64


class UpsampleForward(Call):
    """Row i of y lies at (i + ½) / factor − ½ among the rows of x, whose edges are repeated, and so do the columns.

    It is the nearest one, or if `bilinear`, lies on the line between the two nearest.
    """

    x: Tensor
    y: Written[Tensor]
    factor: int
    bilinear: bool


class UpsampleBackward(Call):
    dy: Tensor
    dx: Written[Tensor]
    factor: int
    bilinear: bool


class Upsample(Op):
    """`bilinear` is PyTorch's, with `align_corners=False`."""

    type: Literal["upsample"] = "upsample"
    factor: Annotated[Count, Field(le=MAX_FACTOR)] = 2
    mode: Literal["bilinear", "nearest"] = "bilinear"

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        [(channels, height, width)] = shapes
        return Shape(channels, self.factor * height, self.factor * width)

    def forward(self, at: Operands) -> list[Call]:
        return [UpsampleForward(at.x, at.y, self.factor, self.mode == "bilinear")] if self.factor > 1 else []

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        if self.factor == 1:
            return []
        return [UpsampleBackward(gradients.dy, gradients.dx, self.factor, self.mode == "bilinear")]

    def export(self, onnx: Exporter) -> str:
        """By scales, so that it takes any size."""
        region, scales = np.zeros(0, np.float32), np.array([1, 1, self.factor, self.factor], np.float32)
        if self.mode == "bilinear":
            return onnx.add("Resize", *onnx.inputs, region, scales, mode="linear")
        rounding: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return onnx.add("Resize", *onnx.inputs, region, scales, mode="nearest", **rounding)

    def sees_later_steps(self, shape: Shape) -> bool:
        return self.factor > 1
