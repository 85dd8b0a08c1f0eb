"""Residual blocks (He et al. 2016), which are shorthand for a subgraph."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from cnn_mr.descriptions import Count
from cnn_mr.graph.ops.activation import Activation
from cnn_mr.graph.ops.add import Add
from cnn_mr.graph.ops.batch_norm import BatchNorm
from cnn_mr.graph.ops.conv import Conv
from cnn_mr.graph.ops.layer import Builder, Layer, Value


class Residual(Layer):
    """`blocks` basic blocks, each relu(body(x) + shortcut(x)). Only the first has the stride."""

    type: Literal["residual"] = "residual"
    channels: Count
    stride: Count = 1
    blocks: Annotated[Count, Field(le=200)] = 1

    def build(self, graph: Builder, inputs: Sequence[Value]) -> Value:
        def normalised_conv(x: Value, size: int, stride: int) -> Value:
            conv = Conv(channels=self.channels, size=size, stride=stride, padding=size // 2)
            return graph.add(BatchNorm(), graph.add(conv, x))

        [x], relu = inputs, Activation(type="relu")
        for stride in [self.stride] + [1] * (self.blocks - 1):
            body = normalised_conv(graph.add(relu, normalised_conv(x, 3, stride)), 3, 1)
            shortcut = x if (stride, x.shape.channels) == (1, self.channels) else normalised_conv(x, 1, stride)
            x = graph.add(relu, graph.add(Add(), body, shortcut))
        return x
