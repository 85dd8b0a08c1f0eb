"""The families of timm's networks. Depths, widths, kernel sizes and groups are read off the weights' shapes.

Layers get their modules' names as ids, and a block's output the block's name.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from cnn_mr.graph.ops.op import Array

_ARRAYS = {"weight": "weight", "bias": "bias", "running_mean": "mean", "running_var": "variance"}


class Network:
    """Recipe layers and their arrays, as they are built. A tensor that is missing raises `KeyError`."""

    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self.unused = {name: array for name, array in tensors.items() if not name.endswith("num_batches_tracked")}
        self.layers: list[dict[str, Any]] = []
        self.arrays: dict[str, Array] = {}
        self.last, self.channels = "input", 0

    def has(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name in self.unused)

    def blocks(self, stage: str) -> Iterator[str]:
        return itertools.takewhile(self.has, (f"{stage}.{number}" for number in itertools.count()))

    def add(self, kind: str, name: str, *sources: str, **keys: Any) -> str:
        wiring = {"from": list(sources)} if sources not in ((), (self.last,)) else {}
        self.layers.append({"type": kind, "id": name, **wiring, **keys})
        for theirs, ours in _ARRAYS.items():
            if f"{name}.{theirs}" in self.unused:
                self.arrays[f"{name}/{ours}"] = self.unused.pop(f"{name}.{theirs}")
        self.last = name
        return name

    def conv(self, name: str, *source: str, stride: int = 1, padded: bool = True) -> str:
        """A linear layer over the channels has a weight of two dimensions."""
        channels, seen, size, *_ = *self.unused[f"{name}.weight"].shape, 1, 1
        groups = 1 if source or not self.channels else self.channels // seen
        geometry = {"size": size, "stride": stride, "padding": size // 2 if padded else 0, "groups": groups}
        self.channels = channels
        return self.add("conv", name, *source, channels=channels, bias=f"{name}.bias" in self.unused, **geometry)

    def normalised(self, conv: str, norm: str, activation: str = "", *source: str, stride: int = 1) -> str:
        self.conv(conv, *source, stride=stride)
        self.add("batch_norm", norm)
        return self.add(activation, f"{norm}.act") if activation else norm

    def dense(self, name: str) -> str:
        return self.add("dense", name, units=len(self.unused[f"{name}.weight"]), bias=f"{name}.bias" in self.unused)


def resnet(net: Network) -> None:
    """Basic or bottleneck blocks (He et al. 2016), with the stride on the first 3×3 convolution."""
    net.normalised("conv1", "bn1", "relu", stride=2)
    x = net.add("max_pool", "maxpool", size=3, stride=2, padding=1)
    for stage in range(1, 5):
        for number, block in enumerate(net.blocks(f"layer{stage}")):
            stride, depth = 2 if stage > 1 and not number else 1, 3 if net.has(f"{block}.conv3") else 2
            for n in range(1, depth + 1):
                step = stride if n == depth - 1 else 1
                body = net.normalised(f"{block}.conv{n}", f"{block}.bn{n}", "relu" if n < depth else "", stride=step)
            if net.has(f"{block}.downsample"):
                x = net.normalised(f"{block}.downsample.0", f"{block}.downsample.1", "", x, stride=stride)
            net.add("add", f"{block}.add", body, x)
            x = net.add("relu", block)
    net.add("global_average_pool", "global_pool")
    net.dense("fc")


def _inverted_block(net: Network, block: str, stride: int, activation: str, gate: tuple[str, str]) -> None:
    """Expand, filter each channel, squeeze and excite (Hu et al. 2018), and project. The first does not expand."""
    x, channels, expands = net.last, net.channels, net.has(f"{block}.conv_pwl")
    norms = (f"{block}.bn{number}" for number in itertools.count(1))
    if expands:
        net.normalised(f"{block}.conv_pw", next(norms), activation)
    filtered = net.normalised(f"{block}.conv_dw", next(norms), activation, stride=stride)
    if net.has(f"{block}.se"):
        net.add("global_average_pool", f"{block}.se.pool")
        for module, function in zip(("conv_reduce", "conv_expand"), gate, strict=True):
            net.add(function, net.dense(f"{block}.se.{module}") + ".act")
        net.add("multiply", f"{block}.se", filtered, net.last)
    body = net.normalised(f"{block}.conv_pwl" if expands else f"{block}.conv_pw", next(norms))
    if (stride, net.channels) == (1, channels):
        net.add("add", block, body, x)


def mobilenet_v3(net: Network, stages: Sequence[tuple[int, str]]) -> None:
    """Howard et al. 2019. Each of the `stages` has a stride and an activation."""
    net.normalised("conv_stem", "bn1", "hard_swish", stride=2)
    for stage, (stride, activation) in enumerate(stages):
        for number, block in enumerate(net.blocks(f"blocks.{stage}")):
            _inverted_block(net, block, 1 if number else stride, activation, ("relu", "hard_sigmoid"))
    net.normalised(f"blocks.{len(stages)}.0.conv", f"blocks.{len(stages)}.0.bn1", "hard_swish")
    net.add("global_average_pool", "global_pool")
    net.add("hard_swish", net.dense("conv_head") + ".act")
    net.dense("classifier")


def efficientnet(net: Network) -> None:
    """Tan and Le 2019."""
    net.normalised("conv_stem", "bn1", "silu", stride=2)
    for stage, stride in enumerate((1, 2, 2, 2, 1, 2, 1)):
        for number, block in enumerate(net.blocks(f"blocks.{stage}")):
            _inverted_block(net, block, 1 if number else stride, "silu", ("silu", "sigmoid"))
    net.normalised("conv_head", "bn2", "silu")
    net.add("global_average_pool", "global_pool")
    net.dense("classifier")


def convnext(net: Network) -> None:
    """Liu et al. 2022."""
    net.conv("stem.0", stride=4, padded=False)
    x = net.add("layer_norm", "stem.1")
    for stage in (f"stages.{number}" for number in range(4)):
        if net.has(f"{stage}.downsample"):
            net.add("layer_norm", f"{stage}.downsample.0")
            x = net.conv(f"{stage}.downsample.1", stride=2, padded=False)
        for block in net.blocks(f"{stage}.blocks"):
            net.conv(f"{block}.conv_dw")
            net.add("layer_norm", f"{block}.norm")
            net.add("gelu", net.conv(f"{block}.mlp.fc1") + ".act")
            net.conv(f"{block}.mlp.fc2")
            net.arrays[f"{block}.gamma/weight"] = net.unused.pop(f"{block}.gamma")
            x = net.add("add", block, net.add("scale", f"{block}.gamma"), x)
    net.add("global_average_pool", "head.global_pool")
    net.add("layer_norm", "head.norm")
    net.dense("head.fc")


_RELU, _SWISH = "relu", "hard_swish"
# By timm's names of architectures. Its other variants differ in ways that the weights do not show, such as padding.
FAMILIES: dict[str, Callable[[Network], None]] = {
    r"resnet\d+|wide_resnet\d+_2|resnext\d+_\d+x\d+d": resnet,
    r"mobilenetv3_large_\d+": partial(
        mobilenet_v3, stages=[(1, _RELU), (2, _RELU), (2, _RELU), (2, _SWISH), (1, _SWISH), (2, _SWISH)]
    ),
    r"mobilenetv3_small_\d+": partial(
        mobilenet_v3, stages=[(2, _RELU), (2, _RELU), (2, _SWISH), (1, _SWISH), (2, _SWISH)]
    ),
    r"efficientnet_b\d": efficientnet,
    r"convnext_(atto|femto|pico|nano|tiny|small|base|large)": convnext,
}


def family_of(architecture: str) -> Callable[[Network], None] | None:
    return next((family for pattern, family in FAMILIES.items() if re.fullmatch(pattern, architecture)), None)


# Other architectures, in timm's names and then in transformers', of which one member's ONNX export is known to import.
_THROUGH_ONNX = (
    r"(se)?resnet\d+[cdst]?|seresnext\d+[dt]?_\d+x\d+d|resnetv2_\d+|res2net\d+_\d+w_\d+s|regnet[xy]_\d+|densenet\d+|dla\d+"
    r"|(tf_)?efficientnet_(b|lite)\d|(tf_)?efficientnetv2_\w+|tinynet_\w|(tf_)?mixnet_\w+|rexnet_\d+|repvgg_[ab]\d"
    r"|mobilenetv2_\d+d?|tf_mobilenetv3_\w+|mobilenetv4_conv_(small|medium|large)|mnasnet_\w+|lcnet_\d+|ghostnet_\d+"
    r"|inception_v3|xception\d+"
    r"|resnet|regnet|convnext|efficientnet|mobilenet_v[12]"
)


def imports_as_onnx(architecture: str) -> bool:
    return bool(re.fullmatch(_THROUGH_ONNX, architecture))
