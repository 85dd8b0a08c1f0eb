"""The fields of the structs in kernels/channels_last, which say what each does. A missing tensor is None."""

from enum import IntEnum
from typing import ClassVar, NamedTuple

from cnn_mr.backends.native.channels_last.layout import blocks
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops.activation import Function
from cnn_mr.graph.ops.pool import Pooling
from cnn_mr.graph.ops.window import Window
from cnn_mr.graph.tensors import Shape, Slice, Tensor, Vector

NOTHING = Vector("nothing", 0)
IDENTITY = -1
WINOGRAD_POINTS = 36


class Arithmetic(IntEnum):
    """All but the first round a product's operands to bfloat16."""

    FLOAT32 = 0
    EMULATED = 1
    DOT = 2
    AMX = 3


class Form(IntEnum):
    PATCHES = 0
    WINOGRAD = 1
    SCATTER = 2


class Filters(NamedTuple):
    """How a convolution's weights are packed."""

    outputs: int
    inputs: int
    taps: int
    form: Form = Form.PATCHES
    flipped: bool = False

    @property
    def floats(self) -> int:
        columns, depth = (self.inputs, self.outputs) if self.flipped else (self.outputs, self.inputs)
        terms = depth * self.taps if self.form is Form.PATCHES else depth
        copies = {Form.PATCHES: 1, Form.WINOGRAD: WINOGRAD_POINTS, Form.SCATTER: self.taps}[self.form]
        return 16 * copies * (blocks(columns) * (terms | 1) | 1)


class Kernel(Call):
    """All threads run it together."""


class Step(Call):
    """One thread runs it on one item of a sweep."""

    # The fields whose tensors are on the item's far side.
    far: ClassVar[tuple[str, ...]] = ()


class Pixelwise(Step):
    """It can be part of any sweep that has its shape."""

    @property
    def shape(self) -> Shape:
        return max((tensor.shape for tensor in self.tensors()), key=lambda shape: shape.area)

    @property
    def is_cheap(self) -> bool:
        """Whether computing it again for each reader costs less than storing it."""
        return False


class Affine(Pixelwise):
    writes, may_overwrite = ("y",), ("x", "addend")

    x: Tensor
    coefficients: Vector
    addend: Tensor | None
    y: Tensor
    function: int = IDENTITY

    @property
    def is_cheap(self) -> bool:
        return not self.addend


class Slope(Pixelwise):
    writes, may_overwrite = ("dx",), ("dy", "x")

    x: Tensor
    coefficients: Vector
    dy: Tensor
    dx: Tensor
    function: Function


class Denormalise(Pixelwise):
    writes, may_overwrite = ("dx",), ("dy",)

    x: Tensor | None
    dy: Tensor
    coefficients: Vector
    dx: Tensor

    @property
    def is_cheap(self) -> bool:
        return True


class Gate(Pixelwise):
    writes, may_overwrite = ("y",), ("x",)

    x: Tensor | None
    gate: Tensor | None
    spread: Tensor | None
    y: Tensor

    @property
    def is_cheap(self) -> bool:
        return True


class Sums(Pixelwise):
    writes = ("sums",)

    x: Tensor
    other: Tensor | None
    coefficients: Vector
    sums: Tensor
    of: Shape


class Moments(Pixelwise):
    writes = ("sums",)

    x: Tensor
    sums: Tensor
    of: Shape


class _Forward(Step):
    writes = ("y",)
    far: ClassVar[tuple[str, ...]] = ("x",)

    x: Tensor
    packed: Tensor
    b: Slice | Vector
    y: Tensor
    filters: Filters
    window: Window


class Convolve(_Forward):
    arithmetic: Arithmetic


class Expand(Convolve):
    far: ClassVar[tuple[str, ...]] = ()


class Winograd(_Forward):
    pass


class DepthwiseForward(_Forward):
    pass


class WinogradGradient(Step):
    writes, far = ("sums",), ("x",)

    x: Tensor
    dy: Tensor
    sums: Tensor
    filters: Filters
    window: Window


class ConvolveGradient(WinogradGradient):
    arithmetic: Arithmetic


class Scatter(Step):
    writes, far = ("dx",), ("dy",)

    dy: Tensor
    packed: Tensor
    dx: Tensor
    filters: Filters
    window: Window
    arithmetic: Arithmetic


class DepthwiseBackward(Step):
    writes, far = ("dx", "sums"), ("dy",)

    x: Tensor
    dy: Tensor
    packed: Tensor | None
    dx: Tensor | None
    sums: Tensor
    filters: Filters
    window: Window


class Pool(Step):
    writes, far = ("y", "taken"), ("x",)

    x: Tensor
    y: Tensor
    taken: Tensor | None
    window: Window
    pooling: Pooling


class Unpool(Step):
    writes, far = ("dx",), ("dy", "taken")

    dy: Tensor
    taken: Tensor | None
    dx: Tensor
    window: Window
    pooling: Pooling


class NormalisePixels(Step):
    writes = ("y",)

    x: Tensor
    w: Slice
    b: Slice
    y: Tensor
    epsilon: float


class NormalisePixelsBackward(Step):
    writes = ("dx", "sums")

    x: Tensor
    dy: Tensor
    w: Slice
    dx: Tensor | None
    sums: Tensor
    of: Shape
    epsilon: float


class PackFilters(Kernel):
    writes = ("packed",)

    w: Slice
    packed: Tensor
    filters: Filters


class UnpackGradient(Kernel):
    sums: Tensor
    dw: Slice
    filters: Filters
    slots: int


class DenseOfOne(Kernel):
    writes = ("y",)

    x: Tensor
    packed: Tensor
    b: Slice
    y: Tensor
    filters: Filters


class ImageTotals(Kernel):
    writes = ("y",)

    cursor: Vector
    sums: Tensor
    of: Shape
    y: Tensor
    mean: bool


class BatchTotals(Kernel):
    cursor: Vector
    sums: Tensor
    of: Shape
    coefficients: Vector
    dw: Slice | Vector
    db: Slice


class BatchCoefficients(Kernel):
    cursor: Vector
    sums: Tensor
    of: Shape
    w: Slice
    b: Slice
    coefficients: Vector
    moments: Slice
    keep: float
    epsilon: float


class FixedCoefficients(Kernel):
    w: Slice
    b: Slice
    statistics: Slice
    coefficients: Vector
    epsilon: float


class LoadPixels(Kernel):
    writes = ("y",)

    cursor: Vector
    pixels: Vector
    order: Vector
    augmentations: Vector
    scale: Vector
    offset: Vector
    y: Tensor


class ToLanes(Kernel):
    writes = ("y",)

    cursor: Vector
    x: Tensor
    y: Tensor


class FromLanes(Kernel):
    writes = ("y",)

    cursor: Vector
    x: Tensor
    y: Tensor
