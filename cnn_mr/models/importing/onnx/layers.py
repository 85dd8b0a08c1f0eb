"""What an ONNX value that depends on the picture stands for: a layer's output, with its axes in some arrangement."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from cnn_mr.graph.ops import AnyLayer
from cnn_mr.graph.ops.layer import INPUT
from cnn_mr.graph.ops.op import Array, Misfit
from cnn_mr.graph.tensors import Shape
from cnn_mr.graph.wiring import MAX_INPUTS, MAX_VALUES
from cnn_mr.models.importing.onnx.file import MAX_CHANNELS

# The type of the step from scores to probabilities. In a recipe, that is the loss's job.
ENDING = "ending"
# The type of a view of a layer's channels as G groups of K, which a shuffle transposes.
GROUPS = "groups"
# The refusals that have advice of their own.
MISFIT, NOT_FINITE = "does not fit its input", "has weights that are NaN or infinite"

_OP: TypeAdapter[Any] = TypeAdapter(AnyLayer)
_NUMBERS = count()


class Refusal(Exception):
    """A node does something that no layer does. The text follows the node's name."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Refusal(otherwise)


@dataclass(frozen=True, eq=False)
class Layer:
    """It never changes, so folding something into it makes another, and other readers of the first are not affected.

    `sizes` are those of its output's axes N, C, H and W. An `input` stands for weight × picture[channel] + bias.
    """

    type: str
    sizes: dict[str, int]
    module: str = ""
    sources: tuple["Layer", ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    number: int = field(default_factory=_NUMBERS.__next__, init=False)

    @property
    def shape(self) -> Shape:
        return Shape(*(self.sizes[axis] for axis in "CHW"))

    def output(self, axes: Iterable[str] = "NCHW") -> "Tensor":
        return Tensor(self, tuple(map(self.longer_than_one, axes)))

    def longer_than_one(self, letters: str) -> str:
        return "".join(letter for letter in letters if self.sizes[letter] > 1)


@dataclass(frozen=True)
class Tensor:
    """Each of its `axes` spells those of the layer's that it holds, leaving out any of size one.

    Channels-last is (N, H, W, C), and flattened is (N, CHW). So to transpose or to reshape takes no layer.
    """

    layer: Layer
    axes: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(self.layer.sizes[letter] for letter in axis) for axis in self.axes)

    def has_channels_at(self, axis: int) -> bool:
        return self.axes[axis] == self.layer.longer_than_one("C")

    def reshaped(self, shape: Sequence[int], module: str = "") -> "Tensor":
        x = self._ungrouped(module)
        letters, axes, layer = list("".join(x.axes)), [], x.layer
        for size in shape:
            axes.append("")
            while size > 1:
                if letters[0] == "C" and size < layer.sizes["C"] and not layer.sizes["C"] % size:
                    sizes = layer.sizes | {"G": size, "K": layer.sizes["C"] // size}
                    letters[:1], layer = "GK", Layer(GROUPS, sizes, sources=(layer,))
                axes[-1] += letters.pop(0)
                size, rest = divmod(size, layer.sizes[axes[-1][-1]])
                require(not rest, "splits an axis other than the channels")
        return Tensor(layer, tuple(axes))

    def _ungrouped(self, module: str) -> "Tensor":
        """Flat, and with the groups joined again if their axes are neighbours. In the other order, that shuffles."""
        layer, letters = self.layer, "".join(self.axes)
        if "KG" in letters:
            layer = new_layer("shuffle", module, layer.sources, groups=layer.sizes["G"])
        elif "GK" in letters:
            [layer] = layer.sources
        return Tensor(layer, (letters.replace("KG", "C").replace("GK", "C"),))


class Padded(NamedTuple):
    """Waits for the convolution or pooling whose padding it is. `pads` are those before each axis, then after."""

    inner: Tensor
    pads: Array
    fill: float


def tensor(value: object) -> Tensor:
    require(not isinstance(value, Padded), "reads a Pad's output, as only a convolution or a pooling can")
    if not isinstance(value, Tensor):
        raise Refusal("takes a constant in place of a layer's output")
    return value


def floats(value: object) -> Array:
    if not isinstance(value, np.ndarray):
        raise Refusal("takes a layer's output in place of a constant")
    require(value.dtype.kind not in "iub", "takes whole numbers as weights")
    single = value.astype(np.float32, copy=False)
    require(np.isfinite(single).all(), NOT_FINITE)
    return single


def picture(shape: Sequence[int]) -> Layer:
    arrays = {"channel": np.arange(shape[1]), "weight": np.ones(shape[1]), "bias": np.zeros(shape[1])}
    return Layer(INPUT, dict(zip("NCHW", shape, strict=True)), arrays=arrays)


def new_layer(
    kind: str, module: str, sources: Sequence[Layer], arrays: dict[str, Array] | None = None, **settings: Any
) -> Layer:
    """The op itself checks the settings and gives the shapes."""
    require(all(source.type != ENDING for source in sources), "reads a softmax, which can only end a network")
    require(all(source.type != GROUPS for source in sources), "reads channels in groups, as only a shuffle can")
    require(len(sources) <= MAX_INPUTS, f"has {len(sources):,} inputs, past the limit of {MAX_INPUTS}")
    op = _OP.validate_python({"type": kind, **settings})
    shapes, arrays = [source.shape for source in sources], arrays or {}
    try:
        output = op.output_shape(shapes)
    except Misfit as misfit:
        raise Refusal(f"takes {' and '.join(map(str, shapes))}, but our `{kind}` {misfit}") from None
    expected = {parameter.name: parameter.shape for parameter in op.parameters(shapes[0])}
    fits = min(output) > 0 and all(array.shape == expected.get(name, output[:1]) for name, array in arrays.items())
    require(fits, f"{MISFIT} of {shapes[0]}")
    require(output.size <= MAX_VALUES, f"gives {output} values, past the limit of {MAX_VALUES:,}")
    require(output.channels <= MAX_CHANNELS, f"gives {output.channels:,} channels, past the limit of {MAX_CHANNELS:,}")
    sizes = sources[0].sizes | dict(zip("CHW", output, strict=True))
    return Layer(kind, sizes, module, tuple(sources), settings, arrays)
