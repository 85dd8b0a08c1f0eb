"""The operators that slide a window over feature maps, and the padding before them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cnn_mr.graph.ops.op import Array
from cnn_mr.models.importing.onnx.file import Node
from cnn_mr.models.importing.onnx.layers import Layer, Padded, Refusal, Tensor, floats, new_layer, require

# These can read a `Padded`.
READ_PADDED = ("Conv", "MaxPool", "AveragePool", "Transpose")


def _feature_maps(x: Tensor) -> Layer:
    require(len(x.axes) == 4, f"works in {len(x.axes) - 2}-D, and not in 2-D")
    require(x == x.layer.output(), "takes axes in an order other than batch, channels, height and width")
    return x.layer


def _pad(node: Node, x: Tensor) -> Tensor | Padded:
    pads, fill = np.zeros((2, len(x.axes)), int), np.ravel(node.get("value", 0, operand=2))[0]
    pads[:, node.get("axes", slice(None), operand=3)] = np.reshape(node.get("pads", operand=1), (2, -1))
    if not pads.any():
        return x
    require(node.get("mode", "constant") == "constant", "pads with something other than a constant")
    require(pads.min() >= 0, "crops")
    return Padded(x, pads, fill)


def _unpadded(x: Tensor | Padded) -> tuple[Layer, Array, float]:
    """The pads are the top, left, bottom and right."""
    inner, pads, fill = x if isinstance(x, Padded) else (x, np.zeros((2, 4), int), 0.0)
    layer = _feature_maps(inner)
    require(not pads[:, :2].any(), "is padded in something other than rows and columns")
    return layer, pads[:, 2:].ravel(), fill


def _stated_pads(node: Node, sides: Array, reach: Array, stride: Array) -> Array:
    mode = node.get("auto_pad", "NOTSET")
    if mode in ("NOTSET", "VALID"):
        return np.array(node.get("pads", [0] * 4))
    total = (sides - 1) // stride * stride + reach - sides
    require(total.min() >= -1, "has a negative `auto_pad`, on which runtimes disagree")
    total = np.maximum(total, 0)
    before = {"SAME_UPPER": total // 2, "SAME_LOWER": total - total // 2}[mode]
    return np.concatenate([before, total - before])


def _brief(values: Array) -> int | list[int]:
    """As a recipe would have a size, a stride or a padding."""
    numbers = [int(value) for value in values]
    return numbers[0] if len(set(numbers)) == 1 else numbers[:2] if numbers[:2] == numbers[2:] else numbers


def _conv(node: Node, x: Tensor | Padded) -> Tensor:
    source, pads, fill = _unpadded(x)
    require(fill == 0, "is padded with something other than zeros")
    given = zip(("weight", "bias"), node.operands[1:], strict=False)
    arrays = {name: floats(operand) for name, operand in given if operand is not None}
    # PyTorch's newer exporter gives nameless zeros to a convolution that has no bias.
    if "bias" in arrays and not arrays["bias"].any() and node.proto.input[2].startswith("val_"):
        del arrays["bias"]
    size = np.array(arrays["weight"].shape[2:])
    stride, dilation = (np.array(node.get(name, [1, 1])) for name in ("strides", "dilations"))
    pads = pads + _stated_pads(node, pads[:2] + source.shape[1:] + pads[2:], (size - 1) * dilation + 1, stride)
    settings: dict[str, Any] = {"size": _brief(size), "stride": _brief(stride), "padding": _brief(pads)}
    settings |= {"dilation": _brief(dilation), "groups": node.get("group", 1), "bias": "bias" in arrays}
    return new_layer("conv", node.module, [source], arrays, channels=len(arrays["weight"]), **settings).output()


def _with_zeros(source: Layer, pads: Array, module: str) -> Layer:
    """Our pooling passes over its padding, where these zeros could be the largest. A convolution by 1 adds them."""
    channels = source.sizes["C"]
    arrays, padding = {"weight": np.ones((channels, 1, 1, 1))}, _brief(pads)
    return new_layer(
        "conv", module, [source], arrays, channels=channels, size=1, padding=padding, groups=channels, bias=False
    )


def _pool(node: Node, x: Tensor | Padded) -> Tensor:
    source, outer, fill = _unpadded(x)
    if node.operator == "MaxPool" and outer.any() and fill == 0 and source.type not in ("relu", "relu6"):
        source, outer = _with_zeros(source, outer, node.module), np.zeros(4, int)
    require(set(node.get("dilations", [1])) == {1}, "is dilated")
    size, stride = np.array(node.get("kernel_shape")), np.array(node.get("strides", [1, 1]))
    sides = outer[:2] + source.shape[1:] + outer[2:]
    inner = _stated_pads(node, sides, size, stride)
    windows, rest = np.divmod(inner[:2] + sides + inner[2:] - size + stride, stride)
    if node.get("ceil_mode"):
        windows += (rest > 0) & (windows * stride < inner[:2] + sides)
    pads, kind = outer + inner, "max_pool" if node.operator == "MaxPool" else "average_pool"
    settings: dict[str, Any] = {"size": _brief(size), "stride": _brief(stride), "padding": _brief(pads[:2])}
    if kind == "max_pool":
        never_wins = fill < -1e38 or (fill == 0 and source.type in ("relu", "relu6"))
        require(never_wins or not outer.any(), "is padded with values that could be the largest")
    else:
        includes_inner = bool(node.get("count_include_pad"))
        settings["count_padding"] = includes_inner or bool(outer.any())
        is_even = np.array_equal(pads[:2], pads[2:]) and (includes_inner or not inner.any()) and fill == 0
        require(is_even or not settings["count_padding"], "counts padding that is uneven, or is not zeros")
    # Padding at the bottom and the right only decides how many windows there are, and so does `ceil_mode`.
    for ceil_mode in (bool(node.get("ceil_mode")), not node.get("ceil_mode")):
        layer = new_layer(kind, node.module, [source], **settings, ceil_mode=ceil_mode)
        if np.array_equal(layer.shape[1:], windows):
            return layer.output()
    raise Refusal("is padded too unevenly")


def reduced_axes(node: Node, x: Tensor) -> list[int]:
    every = range(len(x.axes))
    if node.operator.startswith("Global"):
        return list(every[2:])
    default = [] if node.get("noop_with_empty_axes") else every
    return [every[axis] for axis in node.get("axes", operand=1) or default]


def _reduce(node: Node, x: Tensor) -> Tensor:
    reduced, is_mean = reduced_axes(node, x), "Max" not in node.operator
    letters = {letter for axis in reduced for letter in x.axes[axis]}
    require(letters <= {"H", "W"}, "reduces something other than rows and columns")
    if is_mean and letters == set(x.layer.longer_than_one("HW")):
        layer = new_layer("global_average_pool", node.module, [x.layer])
    else:
        size = [x.layer.sizes[letter] if letter in letters else 1 for letter in "HW"]
        layer = new_layer("average_pool" if is_mean else "max_pool", node.module, [x.layer], size=size)
    return layer.output(
        letters for axis, letters in enumerate(x.axes) if node.get("keepdims", 1) or axis not in reduced
    )


OPERATORS: dict[str, Callable[[Node, Any], Tensor | Padded]] = {
    "Pad": _pad,
    "Conv": _conv,
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"), _reduce),
}
