"""The layer, or the new arrangement of axes, that each ONNX operator amounts to."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cnn_mr.graph.ops.layer import INPUT
from cnn_mr.graph.ops.op import Array
from cnn_mr.models.importing.onnx import channels, windows
from cnn_mr.models.importing.onnx.file import FLOATS, Node
from cnn_mr.models.importing.onnx.layers import (
    ENDING,
    MISFIT,
    Layer,
    Padded,
    Tensor,
    floats,
    new_layer,
    require,
    tensor,
)


def same_axes(kind: str, node: Node, x: Tensor, arrays: dict[str, Array] | None = None, **settings: Any) -> Tensor:
    return Tensor(new_layer(kind, node.module, [x.layer], arrays, **settings), x.axes)


def _clip(node: Node, x: Tensor) -> Tensor:
    low, high = node.get("min", -np.inf, operand=1), node.get("max", np.inf, operand=2)
    require(low == 0 and (high == 6 or high > 1e38), "has limits other than those of ReLU and ReLU6")
    return same_axes("relu6" if high == 6 else "relu", node, x)


def _hard_sigmoid(node: Node, x: Tensor) -> Tensor:
    is_usual = np.allclose([node.get("alpha", 0.2), node.get("beta", 0.5)], [1 / 6, 0.5])
    require(is_usual, "is not PyTorch's, which is x / 6 + 1 / 2 between 0 and 1")
    return same_axes("hard_sigmoid", node, x)


def _leaky_relu(node: Node, x: Tensor) -> Tensor:
    """alpha × x + (1 − alpha) × ReLU(x)."""
    slopes = np.full(x.layer.sizes["C"], node.get("alpha", 0.01))
    below = same_axes("scale", node, x, {"weight": floats(slopes)})
    above = same_axes("scale", node, same_axes("relu", node, x), {"weight": floats(1 - slopes)})
    return Tensor(new_layer("add", node.module, [below.layer, above.layer]), x.axes)


def _swish(node: Node, x: Tensor) -> Tensor:
    require(node.get("alpha", 1) == 1, "has an alpha other than SiLU's")
    return same_axes("silu", node, x)


def _gelu(node: Node, x: Tensor) -> Tensor:
    require(node.get("approximate", "none") == "none", "is the tanh approximation of GELU")
    return same_axes("gelu", node, x)


def _dropout(node: Node, x: Tensor) -> Tensor:
    rate = as_written(node.get("ratio", 0.5, operand=1))
    return same_axes("dropout", node, x, rate=rate) if rate else x


def _batch_norm(node: Node, x: Tensor) -> Tensor:
    require(x.has_channels_at(1), "normalises something other than channels")
    arrays = dict(zip(("weight", "bias", "mean", "variance"), map(floats, node.operands[1:]), strict=True))
    require(arrays["variance"].min() >= 0, "has a negative variance")
    # ONNX's momentum is the share that is kept. Statistics that would never move get the usual one.
    momentum, epsilon = round(1 - node.get("momentum", 0.9), 6) or 0.1, as_written(node.get("epsilon", 1e-5))
    return same_axes("batch_norm", node, x, arrays, momentum=momentum, epsilon=epsilon)


def _layer_norm(node: Node, x: Tensor) -> Tensor:
    is_of_channels = "".join(x.axes[node.get("axis", -1) :]) == x.layer.longer_than_one("C")
    require(is_of_channels, "normalises over something other than each pixel's channels")
    given = zip(("weight", "bias"), node.operands[1:], strict=False)
    arrays = {name: _per_channel(x, operand) for name, operand in given if operand is not None}
    return same_axes("layer_norm", node, x, arrays, epsilon=as_written(node.get("epsilon", 1e-5)))


def as_written(number: float) -> float:
    """0.1, where float32 has made it 0.10000000149."""
    return float(str(np.float32(number)))


def _matrix_product(node: Node, x: Tensor) -> Tensor:
    weight, layer, letters = floats(node.operands[1]), x.layer, x.axes[-1]
    require(weight.ndim == 2 and not node.get("transA"), "is not the product of a dense layer")
    weight = weight if node.get("transB") else weight.T
    require(weight.shape[1] == x.shape[-1], f"{MISFIT} of {layer.shape}")
    if sorted(letters) == sorted(layer.longer_than_one("CHW")):
        weight = weight.reshape(len(weight), *(layer.sizes[letter] for letter in letters))
        weight = np.einsum(f"U{letters}->U{layer.longer_than_one('CHW')}", weight).reshape(len(weight), -1)
        product = new_layer("dense", node.module, [layer], {"weight": weight}, units=len(weight), bias=False)
    else:
        require(x.has_channels_at(-1), "mixes something other than channels")
        arrays = {"weight": weight[:, :, None, None]}
        product = new_layer("conv", node.module, [layer], arrays, channels=len(weight), size=1, bias=False)
    y = _affine(node, product.output([*x.axes[:-1], "C"]), np.array(node.get("alpha", 1), np.float32))
    if len(node.operands) < 3 or node.operands[2] is None:
        return y
    return _affine(node, y, bias=node.get("beta", 1) * _per_channel(y, node.operands[2]))


def _arithmetic(node: Node, x: Tensor) -> Tensor:
    first, second = node.operands
    if not isinstance(first, np.ndarray) and not isinstance(second, np.ndarray):
        require(node.operator in ("Add", "Mul"), "combines two layers' outputs, as only Add, Mul and Concat can")
        return joined(node, x, tensor(second))
    is_reversed = isinstance(first, np.ndarray)
    constant = _per_channel(x, operand := first if is_reversed else second)
    if node.operator == "Add":
        return _affine(node, x, bias=constant)
    if node.operator == "Sub":
        return _affine(node, x, np.array(-1), constant) if is_reversed else _affine(node, x, bias=-constant)
    require(node.operator == "Mul" or not is_reversed, "divides by a layer's output")
    factor = constant if node.operator == "Mul" else 1 / constant
    return _affine(node, x, factor if operand.size > 1 else factor[0])


def _per_channel(x: Tensor, operand: object) -> Array:
    constant = floats(operand)
    sides = zip(reversed(constant.shape), reversed(x.axes), strict=False)
    is_per_channel = constant.ndim <= len(x.axes) and all(size == 1 or axis == "C" for size, axis in sides)
    require(is_per_channel, "has a constant that is not one value for each channel")
    return np.broadcast_to(constant.ravel(), x.layer.sizes["C"]).astype(np.float64)


def _affine(node: Node, x: Tensor, factor: Array | None = None, bias: Array | None = None) -> Tensor:
    """factor × x + bias, folded into x's layer. A factor for each channel is a parameter, and so gets its own layer."""
    layer, is_scalar = x.layer, factor is None or not factor.ndim
    if is_scalar and bias is None and factor == 1:
        return x
    if layer.type == INPUT:
        folds = node.module == INPUT or not node.is_ours
    else:
        folds = is_scalar if layer.arrays else layer.type == "layer_norm"
    if not folds:
        layer = new_layer("scale", node.module, [layer])
    arrays, settings = {"weight": np.ones(layer.sizes["C"])} | layer.arrays, layer.settings
    if factor is not None:
        arrays |= {name: arrays[name] * factor for name in ("weight", "bias") if name in arrays}
    if bias is not None:
        arrays["bias"] = arrays.get("bias", 0) + bias
        settings = settings | ({"bias": True} if layer.type in ("conv", "dense", "scale") else {})
    checked = {name: floats(array) for name, array in arrays.items() if name != "channel"}
    return Tensor(replace(layer, settings=settings, arrays=arrays if layer.type == INPUT else checked), x.axes)


def joined(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """Their sum or product, as the node says."""
    rank = max(len(a.axes), len(b.axes))
    pairs = list(zip(*(("",) * (rank - len(term.axes)) + term.axes for term in (a, b)), strict=True))
    axes = tuple(first or second for first, second in pairs)
    are_aligned = all(first == second or not (first and second) for first, second in pairs)
    require(are_aligned and len(set("".join(axes))) == len("".join(axes)), "pairs axes that mean different things")
    if node.operator == "Add":
        # We export a sum of several terms as a chain.
        is_chain = node.is_ours and (a.layer.type, a.layer.module) == ("add", node.module)
        return Tensor(new_layer("add", node.module, [*(a.layer.sources if is_chain else [a.layer]), b.layer]), axes)
    for x, gate in ((a.layer, b.layer), (b.layer, a.layer)):
        if gate.sources == (x,) and (fused := {"sigmoid": "silu", "hard_sigmoid": "hard_swish"}.get(gate.type)):
            return Tensor(new_layer(fused, node.module, [x]), axes)
    return Tensor(new_layer("multiply", node.module, [a.layer, b.layer]), axes)


def _concat(node: Node, x: Tensor) -> Tensor:
    parts, axis = list(map(tensor, node.operands)), node.get("axis") % len(x.axes)
    if len(parts) == 1:
        return x
    arrangements = {(*part.axes[:axis], "C", *part.axes[axis + 1 :]) for part in parts}
    is_of_channels = len(arrangements) == 1 and all(part.has_channels_at(axis) for part in parts)
    require(is_of_channels, "joins along something other than channels")
    layer = new_layer("concat", node.module, [part.layer for part in parts])
    if all(source.type == INPUT for source in layer.sources):
        arrays = {name: np.concatenate([source.arrays[name] for source in layer.sources]) for name in x.layer.arrays}
        if len(set(arrays["channel"])) == layer.sizes["C"]:  # Otherwise it repeats them, as from grey to RGB.
            layer = Layer(INPUT, layer.sizes, arrays=arrays)
    return layer.output(arrangements.pop())


def _reshape(node: Node, x: Tensor) -> Tensor:
    blank, axes = np.broadcast_to(0, x.shape), node.get("axes", operand=1)
    if node.operator == "Squeeze":
        blank = blank.squeeze(tuple(axes) if axes else None)
    elif node.operator == "Unsqueeze":
        blank = np.expand_dims(blank, axes)
    elif node.operator == "Flatten":
        blank = blank.reshape(np.prod(x.shape[: node.get("axis", 1)], dtype=int), -1)
    else:
        blank = blank.reshape([size or x.shape[axis] for axis, size in enumerate(node.get("shape", operand=1))])
    return x.reshaped(blank.shape, node.module)


def _transpose(node: Node, x: Tensor | Padded) -> Tensor | Padded:
    inner = x.inner if isinstance(x, Padded) else x
    order = list(node.get("perm", range(len(inner.axes))[::-1]))
    require(sorted(order) == list(range(len(inner.axes))), MISFIT)
    turned = Tensor(inner.layer, tuple(inner.axes[axis] for axis in order))
    return Padded(turned, x.pads[:, order], x.fill) if isinstance(x, Padded) else turned


def _resize(node: Node, x: Tensor) -> Tensor:
    """Keras's `Resizing` layer stays in the graph even where the input has that size already."""
    is_cropped = node.get("coordinate_transformation_mode", "").startswith("tf_")
    is_same = node.get("sizes", operand=3) == list(x.shape) or set(node.get("scales", [], operand=2)) == {1}
    require(is_same and not is_cropped, f"{MISFIT}'s size, which it may not change")
    return x


def _cast(node: Node, x: Tensor) -> Tensor:
    require(node.get("to") in FLOATS, "makes whole numbers of a layer's output")
    return x


def _softmax(node: Node, x: Tensor) -> Tensor:
    letters = x.axes[node.get("axis", -1)] if node.opset >= 13 else "".join(x.axes[node.get("axis", 1) :])
    return ending(x, letters, "cross_entropy")


def ending(x: Tensor, letters: str, loss: str) -> Tensor:
    require(x.layer.type != ENDING, "reads a softmax, which can only end a network")
    require(letters == x.layer.longer_than_one("C"), "makes probabilities over something other than the classes")
    return Tensor(Layer(ENDING, x.layer.sizes, sources=(x.layer,), settings={"loss": loss}), x.axes)


# Each is given the node, and the first of its operands that depends on the picture.
OPERATORS: dict[str, Callable[[Node, Any], Tensor | Padded | list[Tensor]]] = {
    **windows.OPERATORS,
    **channels.OPERATORS,
    **{name: partial(same_axes, name.lower()) for name in ("Relu", "Tanh", "Sigmoid")},
    **dict.fromkeys(("Gemm", "MatMul"), _matrix_product),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "HardSwish": partial(same_axes, "hard_swish"),
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": _leaky_relu,
    "Swish": _swish,
    "Clip": _clip,
    "Gelu": _gelu,
    "Dropout": _dropout,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "Concat": _concat,
    "Resize": _resize,
    "Transpose": _transpose,
    "Cast": _cast,
    "Identity": lambda node, x: x,
}
