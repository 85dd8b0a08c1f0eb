"""Computes the nodes whose operands are constant. What each would cost is found first, from its operands' shapes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from cnn_mr.models.importing.onnx.budget import Budget
from cnn_mr.models.importing.onnx.file import MOST_SETTINGS, Node
from cnn_mr.models.importing.onnx.layers import MISFIT, require, tensor

# From this operand on, these read only a shape or a type.
BLIND = {"Shape": 0, "Size": 0, "CastLike": 1}
# A matrix product does about this many multiplications in the time that another operator takes for one value.
_PRODUCTS_A_VALUE = 16


def folded(node: Node, budget: Budget) -> list[Any]:
    require(node.operator != "Dropout", "drops weights, and not a layer's outputs")
    operands = {
        name: value if isinstance(value, np.ndarray) else np.broadcast_to(np.float32(0), tensor(value).shape)
        for name, value in zip(node.proto.input, node.operands, strict=True)
        if name
    }
    arrays = [operands[name] for name in node.proto.input[: BLIND.get(node.operator)] if name]
    require(all(array.dtype.kind not in "OSU" for array in arrays), "takes text in place of numbers")
    expected = 4 * VALUES_MADE[node.operator](node, arrays)
    budget.make(expected, node)
    # Given a node alone, the evaluator would take it to be of the newest opset.
    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names] for names in (operands, node.proto.output))
    graph = onnx.helper.make_graph([node.proto], "constant", inputs, outputs)
    results = list(map(np.asarray, ReferenceEvaluator(graph, opsets={"": node.opset}).run(None, operands)))
    budget.make(max(0, sum(result.nbytes for result in results) - expected), node)
    return results


def _size(shape: Sequence[int]) -> int:
    """An empty array may have long axes, which a later step could fill."""
    return math.prod(max(1, side) for side in shape)


def _broadcast(*shapes: Sequence[int]) -> int:
    rank = max(map(len, shapes))
    return _size(list(map(max, zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes), strict=True))))


def _no_more(node: Node, arrays: Sequence[Any]) -> int:
    """Operands after the first are axes or sizes, of which the evaluator makes Python lists."""
    require(all(array.size <= MOST_SETTINGS for array in arrays[1:]), MISFIT)
    return sum(_size(array.shape) for array in arrays)


def _elementwise(node: Node, arrays: Sequence[Any]) -> int:
    return _broadcast(*(array.shape for array in arrays)) * max(1, len(arrays) - 1)


def _per_channel(node: Node, arrays: Sequence[Any]) -> int:
    require(not node.get("block_size"), "is quantised in blocks")
    data, *vectors = arrays
    channels = data.shape[node.get("axis", 1)] if any(vector.size > 1 for vector in vectors) else 1
    require(all(vector.ndim < 2 and vector.size in (1, channels) for vector in vectors), MISFIT)
    return _size(data.shape)


def _padded(node: Node, arrays: Sequence[Any]) -> int:
    sides, pads = list(arrays[0].shape), node.get("pads", operand=1)
    axes = node.get("axes", range(len(sides)), operand=3)
    for axis, pad in zip([*axes, *axes], pads, strict=True):
        sides[axis] += max(0, pad)
    return _size(sides)


def _range(node: Node, arrays: Sequence[Any]) -> int:
    start, end, step = (array.item() for array in arrays)
    return 2 * max(0, int((end - start) / step))  # NumPy counts in 64 bits.


def _gathered(node: Node, arrays: Sequence[Any]) -> int:
    sides = list(arrays[0].shape)
    del sides[node.get("axis", 0)]
    return _size([*sides, *arrays[1].shape])


def _product(node: Node, arrays: Sequence[Any]) -> int:
    a, b = (array.T if node.get(key) else array for array, key in zip(arrays, ("transA", "transB"), strict=False))
    shape = [_broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:]]
    require(all(array.ndim < 3 for array in arrays[2:]), MISFIT)
    values = _broadcast(shape, *(array.shape for array in arrays[2:]))
    return values * (1 + int(a.shape[-1]) // _PRODUCTS_A_VALUE)


_REARRANGING = "Dropout Flatten Identity Reshape Slice Squeeze Transpose Trilu Unsqueeze"
_REDUCING = "ArgMax ArgMin ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
_ALONG_AN_AXIS = "CumSum LogSoftmax LpNormalization Softmax"
_ELEMENTWISE = (
    "Abs Add And Cast CastLike Ceil Clip Cos Div Equal Exp Floor Greater GreaterOrEqual HardSigmoid IsInf IsNaN Less "
    "LessOrEqual Log Max Mean Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign Sin Softplus Sqrt Sub Sum "
    "Tanh Where Xor"
)

# The operators that can be folded, and the most values that each may make. Others may loop in Python, or grow freely.
VALUES_MADE: dict[str, Callable[[Node, Sequence[Any]], int]] = {
    **dict.fromkeys(f"Constant Shape Size {_REARRANGING} {_REDUCING} {_ALONG_AN_AXIS}".split(), _no_more),
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(("BatchNormalization", "DequantizeLinear", "QuantizeLinear"), _per_channel),
    **dict.fromkeys(("Gemm", "MatMul"), _product),
    "Concat": lambda node, arrays: sum(_size(array.shape) for array in arrays),
    "ConstantOfShape": lambda node, _: _size(node.get("shape", operand=0)),
    "Erf": lambda node, arrays: 16 * _no_more(node, arrays),  # It makes a Python object of each value.
    "Expand": lambda node, arrays: _broadcast(arrays[0].shape, np.ravel(node.get("shape", operand=1)).tolist()),
    "Gather": _gathered,
    "Pad": _padded,
    "Range": _range,
    "Split": lambda node, arrays: _no_more(node, arrays) + 64 * max(0, node.get("num_outputs", 0)),
    "Tile": lambda node, arrays: _size(arrays[0].shape) * _size(node.get("repeats", operand=1)),
}
