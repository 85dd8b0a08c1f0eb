"""The operators that take some of a layer's channels, or reorder them."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from cnn_mr.graph.ops.layer import INPUT
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.wiring import MAX_INPUTS
from cnn_mr.models.importing.onnx.file import Node
from cnn_mr.models.importing.onnx.layers import GROUPS, MISFIT, Layer, Tensor, new_layer, require


def _channels_of(layer: Layer, indices: Array, module: str) -> Layer:
    channels, count, first = layer.sizes["C"], len(indices), int(indices[0])
    if layer.type in (INPUT, "dense"):  # So that a head stays one layer, which fine-tuning can replace.
        arrays = {name: array[indices] for name, array in layer.arrays.items()}
        return replace(
            layer, sizes=layer.sizes | {"C": count}, settings=layer.settings | {"units": count}, arrays=arrays
        )
    step = int(indices[1]) - first if count > 1 else 1
    if step > 1 and not channels % step:  # Channels that lie so far apart are neighbours after a shuffle.
        layer = new_layer("shuffle", module, [layer], groups=channels // step)
        indices = indices % step * (channels // step) + indices // step
    require((np.diff(indices) == 1).all(), "takes channels in an order that is neither a slice nor a shuffle")
    return layer if count == channels else new_layer("slice", module, [layer], start=int(indices[0]), channels=count)


def _picked(node: Node, x: Tensor, axis: int, indices: Array) -> Tensor:
    """PyTorch's `as_strided` lists every place in order, which changes nothing."""
    axis = range(len(x.axes))[axis]
    shape, every = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]], np.arange(x.shape[axis])
    if np.array_equal(chosen := every[indices.ravel()], every):
        return x.reshaped(shape, node.module)
    layer, letter = x.layer, x.axes[axis]
    if layer.type == GROUPS and letter in ("G", "K") and len(chosen) == 1:
        groups, [layer] = np.arange(layer.sizes["C"]).reshape(layer.sizes["G"], -1), layer.sources
        chosen = np.take(groups, chosen[0], "GK".index(letter))
        axes = [letters.replace(letter, "").replace("G", "C").replace("K", "C") for letters in x.axes]
    else:
        require(x.has_channels_at(axis), "takes a part of a layer's output other than some channels")
        axes = list(x.axes)
    return _channels_of(layer, chosen, node.module).output(axes).reshaped(shape, node.module)


def _slice(node: Node, x: Tensor) -> Tensor:
    starts, ends = node.get("starts", operand=1), node.get("ends", operand=2)
    axes, steps = node.get("axes", range(len(starts)), operand=3), node.get("steps", [1] * len(starts), operand=4)
    require(len(starts) <= len(x.axes), MISFIT)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = _picked(node, x, axis, np.arange(x.shape[axis])[start:end:step])
    return x


def _split(node: Node, x: Tensor) -> list[Tensor]:
    """Without stated sizes, only the last part may be smaller than the others."""
    axis, parts = node.get("axis", 0), len(node.proto.output)
    require(parts <= MAX_INPUTS, f"has {parts:,} outputs, past the limit of {MAX_INPUTS}")
    total, each = x.shape[axis], -(-x.shape[axis] // parts)
    sizes = node.get("split", operand=1) or [each] * (parts - 1) + [total - each * (parts - 1)]
    require(len(sizes) == parts and min(sizes) > 0 and sum(sizes) == total, MISFIT)
    return [_picked(node, x, axis, np.arange(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


OPERATORS: dict[str, Callable[[Node, Any], Tensor | list[Tensor]]] = {
    "Gather": lambda node, x: _picked(node, x, node.get("axis", 0), node.operands[1]),
    "Slice": _slice,
    "Split": _split,
}
