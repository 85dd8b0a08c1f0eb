"""A feature pyramid (Lin et al. 2017), which is shorthand for a subgraph."""

from collections.abc import Sequence
from typing import Literal

from cnn_mr.descriptions import Count
from cnn_mr.errors import Error
from cnn_mr.graph.ops.activation import Activation
from cnn_mr.graph.ops.add import Add
from cnn_mr.graph.ops.conv import Conv
from cnn_mr.graph.ops.layer import Builder, Layer, Value
from cnn_mr.graph.ops.layer_norm import LayerNorm
from cnn_mr.graph.ops.upsample import MAX_FACTOR, Upsample


class Pyramid(Layer):
    """Brings each input to the same `channels`, adds them up from the smallest map to the largest, and filters the sum.

    It normalises each pixel by itself, so neither the batch nor the size of the picture matters.
    """

    joins = True

    type: Literal["pyramid"] = "pyramid"
    channels: Count = 64

    def build(self, graph: Builder, inputs: Sequence[Value]) -> Value:
        def normalised_conv(x: Value, size: int) -> Value:
            return graph.add(LayerNorm(), graph.add(Conv(channels=self.channels, size=size, padding=size // 2), x))

        smallest, *others = sorted(inputs, key=lambda stage: stage.shape.area)
        total = normalised_conv(smallest, 1)
        for stage in others:
            lateral, factor = normalised_conv(stage, 1), min(stage.shape.height // total.shape.height, MAX_FACTOR)
            if lateral.shape[1:] != (factor * total.shape.height, factor * total.shape.width):
                raise Error(
                    f"a pyramid cannot enlarge maps of {total.shape} to {lateral.shape} by a whole factor.\n"
                    "Use a --size that all strides divide, such as a multiple of 32."
                )
            total = graph.add(Add(), graph.add(Upsample(factor=factor), total), lateral)
        return graph.add(Activation(type="relu"), normalised_conv(total, 3))
