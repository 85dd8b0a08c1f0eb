"""Max and average pooling."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal

from cnn_mr.descriptions import Count, Whole
from cnn_mr.graph.calls import Call, Written
from cnn_mr.graph.ops.op import Exporter, Gradients, Misfit, Op, Operands
from cnn_mr.graph.ops.window import Window, check_padding, pair
from cnn_mr.graph.tensors import Shape, Tensor


class Pooling(IntEnum):
    """Padding is never the maximum, and what lies beyond the padding counts for nothing."""

    MAX = 0
    AVERAGE = 1  # The padding, which is as wide on both sides, counts as zeros.
    AVERAGE_INSIDE = 2  # Of the input's own values.


class PoolForward(Call):
    x: Tensor
    y: Written[Tensor]
    window: Window
    pooling: Pooling


class PoolBackward(Call):
    """Of equal maxima, the first in reading order takes the gradient."""

    x: Tensor
    dy: Tensor
    dx: Written[Tensor]
    window: Window
    pooling: Pooling


class _Pooling(Op):
    @property
    def pooling(self) -> Pooling:
        return Pooling.AVERAGE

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
    """The largest or the mean value of each window.

    Rows and columns that fill no window are left out, unless `ceil_mode` gives them a window that is cut short.
    """

    type: Literal["max_pool", "average_pool"]
    size: Count | tuple[Count, Count] = 2
    stride: Count | tuple[Count, Count] | None = None
    padding: Whole | tuple[Whole, Whole] = 0
    ceil_mode: bool = False
    count_padding: bool = True

    @property
    def pooling(self) -> Pooling:
        average = Pooling.AVERAGE if self.count_padding else Pooling.AVERAGE_INSIDE
        return Pooling.MAX if self.type == "max_pool" else average

    def window(self, shape: Shape) -> Window:
        return Window(*pair(self.size), *pair(self.stride or self.size), *pair(self.padding))

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        [shape], window = shapes, self.window(shapes[0])
        if window.top >= window.height or window.left >= window.width:
            raise Misfit("needs less padding than its size, so that every window sees some of the input")
        check_padding(shape, 2 * window.top, 2 * window.left)
        rows = self._windows(shape.height, window.height, window.stride_y, window.top)
        return Shape(shape.channels, rows, self._windows(shape.width, window.width, window.stride_x, window.left))

    def export(self, onnx: Exporter) -> str:
        window, output = self.window(onnx.shape), self.output_shape([onnx.shape])
        geometry: dict[str, Any] = {"kernel_shape": window[:2], "strides": window[2:4], "pads": window[4:6] * 2}
        if output != self.changed(ceil_mode=False).output_shape([onnx.shape]):
            geometry["ceil_mode"] = 1
        if self.pooling is Pooling.MAX:
            return onnx.add("MaxPool", *onnx.inputs, **geometry)
        if self.count_padding and (window.top or window.left):
            geometry["count_include_pad"] = 1
        return onnx.add("AveragePool", *onnx.inputs, **geometry)

    def comparisons(self, shape: Shape, output: Shape) -> int:
        window = self.window(shape)
        return output.size * min(window.height, shape.height) * min(window.width, shape.width)

    def _windows(self, side: int, size: int, stride: int, padding: int) -> int:
        """As in PyTorch, none starts after the input's end."""
        whole, rest = divmod(side + 2 * padding - size, stride)
        return whole + 1 + (self.ceil_mode and rest > 0 and (whole + 1) * stride < side + padding)


class GlobalAveragePool(_Pooling):
    """The mean of each feature map."""

    type: Literal["global_average_pool"] = "global_average_pool"

    def export(self, onnx: Exporter) -> str:
        return onnx.add("GlobalAveragePool", *onnx.inputs)
