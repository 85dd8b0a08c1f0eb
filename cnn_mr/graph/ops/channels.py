"""Some of a layer's channels, or all of them in another order."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from cnn_mr.descriptions import Count, Whole
from cnn_mr.graph.calls import Call, Written
from cnn_mr.graph.ops.op import Exporter, Gradients, Misfit, Op, Operands
from cnn_mr.graph.tensors import Shape, Tensor


class TakeChannels(Call):
    """Takes a channel from each of x's `groups` in turn, and zeros where x has no such channel.

    With C channels in x, channel c of y is channel shift + (c mod groups) × C / groups + c div groups of x.
    """

    x: Tensor
    y: Written[Tensor]
    shift: int
    groups: int


class ChannelSlice(Op):
    """So many `channels`, from number `start` on. The first is 0."""

    type: Literal["slice"] = "slice"
    start: Whole = 0
    channels: Count

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        if self.start + self.channels > shapes[0].channels:
            raise Misfit(f"needs at least {self.start + self.channels:,} channels")
        return shapes[0]._replace(channels=self.channels)

    def forward(self, at: Operands) -> list[Call]:
        return [TakeChannels(at.x, at.y, self.start, 1)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        return [TakeChannels(gradients.dy, gradients.dx, -self.start, 1)]

    def export(self, onnx: Exporter) -> str:
        start, end, axis = np.array([[self.start], [self.start + self.channels], [1]], np.int64)
        return onnx.add("Slice", *onnx.inputs, start, end, axis)


class ChannelShuffle(Op):
    """Interleaves `groups` equal runs of channels, as ShuffleNet does (Zhang et al. 2018)."""

    type: Literal["shuffle"] = "shuffle"
    groups: Count = 2

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        if shapes[0].channels % self.groups:
            raise Misfit(f"needs a multiple of {self.groups:,} channels")
        return shapes[0]

    def forward(self, at: Operands) -> list[Call]:
        return [TakeChannels(at.x, at.y, 0, self.groups)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        return [TakeChannels(gradients.dy, gradients.dx, 0, at.x.shape.channels // self.groups)]

    def export(self, onnx: Exporter) -> str:
        order = np.arange(onnx.shape.channels, dtype=np.int64).reshape(self.groups, -1).T.ravel()
        return onnx.add("Gather", *onnx.inputs, order, axis=1)
