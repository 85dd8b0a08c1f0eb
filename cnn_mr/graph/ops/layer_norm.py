"""Layer normalisation (Ba et al. 2016) over the channels of each pixel, as in ConvNeXt."""

from typing import Literal

import numpy as np

from cnn_mr.descriptions import Positive
from cnn_mr.graph.calls import Call, Reusable, Written
from cnn_mr.graph.ops.op import Exporter, Gradients, Normalisation, Operands
from cnn_mr.graph.tensors import Slice, Tensor


class LayerNormForward(Call):
    """`saved` has two channels: each pixel's mean, and 1 / its deviation."""

    x: Tensor
    w: Slice
    b: Slice
    y: Written[Tensor]
    saved: Written[Tensor]
    epsilon: float


class LayerNormBackward(Call):
    """With n the normalised input and g = w × dy: dx = (g − mean(g) − n × mean(g × n)) / deviation."""

    x: Tensor
    dy: Reusable[Tensor]
    w: Slice
    saved: Tensor
    dx: Written[Tensor]


class LayerNormGradient(Call):
    x: Tensor
    dy: Tensor
    saved: Tensor
    dw: Slice
    db: Slice


class LayerNorm(Normalisation):
    """y = weight × (x − mean) / √(variance + epsilon) + bias, with a weight and a bias for each channel."""

    type: Literal["layer_norm"] = "layer_norm"
    epsilon: Positive = 1e-6

    def forward(self, at: Operands) -> list[Call]:
        w, b = at.parameters.values()
        return [LayerNormForward(at.x, w, b, at.y, _saved(at), self.epsilon)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        dw, db = gradients.parameters.values()
        return [
            LayerNormGradient(at.x, gradients.dy, _saved(at), dw, db),
            LayerNormBackward(at.x, gradients.dy, at.parameters["weight"], _saved(at), gradients.dx),
        ]

    def export(self, onnx: Exporter) -> str:
        [x], (w, b) = onnx.inputs, (array.reshape(-1, 1, 1) for array in onnx.arrays.values())
        centred = onnx.add("Sub", x, onnx.add("ReduceMean", x, axes=[1]))
        variance = onnx.add("ReduceMean", onnx.add("Pow", centred, np.array(2, np.float32)), axes=[1])
        deviation = onnx.add("Sqrt", onnx.add("Add", variance, np.array(self.epsilon, np.float32)))
        return onnx.add("Add", onnx.add("Mul", onnx.add("Div", centred, deviation), w), b)


def _saved(at: Operands) -> Tensor:
    return at.temporary("statistics", at.y.shape._replace(channels=2))
