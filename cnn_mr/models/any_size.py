"""What an ONNX graph for masks has around its network, so that it takes any size and answers as `Segmenter` does."""

import numpy as np

from cnn_mr.datasets.masks.crops import mean_colour
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.ops.layer import INPUT
from cnn_mr.graph.ops.op import Exporter
from cnn_mr.models.model import AnyModel
from cnn_mr.models.network_recipe import stride_of


def padded(onnx: Exporter, model: AnyModel) -> str:
    """The normalised pixels, filled up with the mean colour to a multiple of the stride."""
    inputs, stride, sides = model.metadata.inputs, np.array(stride_of(model.graph), np.int64), _sides(onnx)
    fill = ((mean_colour(inputs) - np.array(inputs.mean)) / inputs.deviation).astype(np.float32).reshape(-1, 1, 1)
    filled = onnx.add("Mul", onnx.add("Div", onnx.add("Add", sides, stride - 1), stride), stride)
    pads = onnx.add("Concat", np.zeros(6, np.int64), onnx.add("Sub", filled, sides), axis=0)
    # `Pad` has one value for all channels.
    return onnx.add("Add", onnx.add("Pad", onnx.add("Sub", *onnx.inputs, fill), pads), fill)


def at_input_size(onnx: Exporter, graph: Graph) -> str:
    """The scores, enlarged bilinearly and without what was filled up."""
    factor = graph.input.height // graph.output.height
    region, scales = np.zeros(0, np.float32), np.array([1, 1, factor, factor], np.float32)
    enlarged = onnx.add("Resize", *onnx.inputs, region, scales, mode="linear") if factor > 1 else onnx.inputs[0]
    return onnx.add("Slice", enlarged, np.zeros(2, np.int64), _sides(onnx), np.array([2, 3], np.int64))


def _sides(onnx: Exporter) -> str:
    return onnx.add("Gather", onnx.add("Shape", INPUT), np.array([2, 3], np.int64))
