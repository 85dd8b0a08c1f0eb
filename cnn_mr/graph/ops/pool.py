"""Max and average pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from cnn_mr.descriptions import Count
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops.op import Exporter, Gradients, Op, Operands
from cnn_mr.graph.ops.window import Window, pair
from cnn_mr.graph.tensors import Shape, Tensor


class Pooling(IntEnum):
    MAX = 0
    AVERAGE = 1


@dataclass(frozen=True)
class PoolForward(Call):
    writes = ("y",)

    x: Tensor
    y: Tensor
    window: Window
    pooling: Pooling


@dataclass(frozen=True)
class PoolBackward(Call):
    """Of equal maxima, the first in reading order takes the gradient."""

    writes = ("dx",)

    x: Tensor
    dy: Tensor
    dx: Tensor
    window: Window
    pooling: Pooling


class _Pooling(Op):
    @property
    def pooling(self) -> Pooling:
        return Pooling.MAX if self.type == "max_pool" else Pooling.AVERAGE

    def window(self, shape: Shape) -> Window:
        return Window(*shape[1:], *shape[1:])

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        return self.window(shapes[0]).slid_over(shapes[0])

    def forward(self, at: Operands) -> list[Call]:
        return [PoolForward(at.x, at.y, self.window(at.x.shape), self.pooling)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        return [PoolBackward(at.x, gradients.dy, gradients.dx, self.window(at.x.shape), self.pooling)]

    def sees_later_steps(self, shape: Shape) -> bool:
        return True


class Pool(_Pooling):
    """The largest or the mean value of each window. Rows and columns that fill no window are left out."""

    type: Literal["max_pool", "average_pool"]
    size: Count | tuple[Count, Count] = 2
    stride: Count | tuple[Count, Count] | None = None

    def window(self, shape: Shape) -> Window:
        return Window(*pair(self.size), *pair(self.stride or self.size))

    def export(self, onnx: Exporter) -> str:
        operator, window = "MaxPool" if self.pooling is Pooling.MAX else "AveragePool", self.window(onnx.shape)
        return onnx.add(operator, *onnx.inputs, kernel_shape=window[:2], strides=window[2:4])


class GlobalAveragePool(_Pooling):
    """The mean of each feature map."""

    type: Literal["global_average_pool"] = "global_average_pool"

    def export(self, onnx: Exporter) -> str:
        return onnx.add("GlobalAveragePool", *onnx.inputs)
