"""Layers that exporters spell out in several nodes.

A pattern is an operator followed by its operands. Each of those is a pattern, a number, a list of alternatives, or a
name, which stands for the same value wherever it occurs.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cnn_mr.graph.losses import LEAST_SCORE
from cnn_mr.models.importing.onnx.file import Node
from cnn_mr.models.importing.onnx.layers import Refusal, Tensor, require, tensor
from cnn_mr.models.importing.onnx.operators import as_written, ending, joined, same_axes
from cnn_mr.models.importing.onnx.windows import reduced_axes

# The operators that are understood only as a part of a pattern, and what they can be a part of.
PARTS = {
    "Erf": "GELU",
    "Pow": "a layer normalisation",
    "Sqrt": "a layer normalisation",
    "Expand": "a product with a gate",
    "Max": "the end of a cnn-mr export",
    "ReduceSum": "the end of a cnn-mr export",
}


class Match(NamedTuple):
    """`nodes` begin with the one that gives the result."""

    named: dict[str, Any]
    nodes: tuple[Node, ...]

    def reduced(self, x: Tensor) -> set[str]:
        """The axes of each of its reductions."""
        reductions = [node for node in self.nodes if node.operator.startswith("Reduce")]
        require(all(node.get("keepdims", 1) for node in reductions), "follows a reduction that drops its axis")
        return {"".join(x.axes[axis] for axis in reduced_axes(node, x)) for node in reductions}


def _activation(kind: str, match: Match, x: Tensor) -> Tensor:
    return same_axes(kind, match.nodes[0], x)


def _tanh_gelu(match: Match, x: Tensor) -> Tensor:
    raise Refusal("is a part of the tanh approximation of GELU")


def _layer_norm(match: Match, x: Tensor) -> Tensor:
    is_of_channels = match.reduced(x) == {x.layer.longer_than_one("C")}
    require(is_of_channels, "normalises over something other than each pixel's channels")
    return same_axes("layer_norm", match.nodes[0], x, epsilon=as_written(match.named["epsilon"].item()))


def _gated(match: Match, x: Tensor) -> Tensor | None:
    if isinstance(match.named["gate"], np.ndarray):
        return None
    require(np.broadcast_shapes(x.shape, match.named["shape"].tolist()) == x.shape, "enlarges a layer's output")
    return joined(match.nodes[0], x, tensor(match.named["gate"]))


def _shares(match: Match, x: Tensor) -> Tensor:
    [letters] = match.reduced(x)
    return ending(x, letters, "squared_error")


def _over(pattern: object, divisor: float) -> list[object]:
    return [("Div", pattern, divisor), ("Mul", pattern, 1 / divisor)]


_RAMP = ("Clip", ("Add", "x", 3), 0, 6)
_TWICE_PHI = ("Add", ("Erf", _over("x", math.sqrt(2))), 1)
_GELU = [*_over(("Mul", "x", _TWICE_PHI), 2), ("Mul", "x", _over(_TWICE_PHI, 2)), ("Mul", _over("x", 2), _TWICE_PHI)]
_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_VARIANCE = ("ReduceMean", [("Pow", _CENTRED, 2), ("Mul", _CENTRED, _CENTRED)])
_POSITIVE = ("Max", "x", LEAST_SCORE)

_PATTERNS: list[tuple[object, Callable[[Match, Tensor], Tensor | None]]] = [
    (_over(_RAMP, 6), partial(_activation, "hard_sigmoid")),
    (_over(("Mul", "x", _RAMP), 6), partial(_activation, "hard_swish")),
    (_GELU, partial(_activation, "gelu")),
    (("Mul", [("Pow", "x", 3), ("Mul", "x", ("Mul", "x", "x"))], 0.044715), _tanh_gelu),
    (("Div", _CENTRED, ("Sqrt", ("Add", _VARIANCE, "epsilon"))), _layer_norm),
    (("Mul", "x", ("Expand", "gate", "shape")), _gated),
    (("Div", _POSITIVE, ("ReduceSum", _POSITIVE)), _shares),
]


def fused(node: Node, makers: Mapping[str, Node]) -> Tensor | None:
    """The layer that ends with this node, if there is one. `makers` has the nodes so far, by their outputs."""
    for pattern, build in _PATTERNS:
        for match in _matches(pattern, node.proto.output[0], None, Match({}, ()), makers):
            if isinstance(x := match.named["x"], Tensor):
                if errors := [value for value in match.named.values() if isinstance(value, Exception)]:
                    raise errors[0]
                return build(match, x)
    return None


def _matches(pattern: Any, name: str, value: Any, match: Match, makers: Mapping[str, Node]) -> Iterator[Match]:
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from _matches(alternative, name, value, match, makers)
    elif isinstance(pattern, str):
        if match.named.get(pattern, value) is value:
            yield match._replace(named=match.named | {pattern: value})
    elif not isinstance(pattern, tuple):
        is_number = isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "fi"
        if is_number and math.isclose(value.item(), pattern, rel_tol=5e-4 if value.itemsize == 2 else 1e-6):
            yield match
    elif (node := makers.get(name)) and node.operator == pattern[0] and len(node.operands) >= len(pattern) - 1:
        operands = list(zip(node.proto.input, node.operands, strict=True))
        if len(operands) >= len(pattern) and not node.operator.startswith("Reduce"):
            return
        for order in (operands, operands[::-1]) if node.operator in ("Add", "Mul") else (operands,):
            found = [match._replace(nodes=(*match.nodes, node))]
            for part, operand in zip(pattern[1:], order, strict=False):
                found = [longer for shorter in found for longer in _matches(part, *operand, shorter, makers)]
            yield from found
