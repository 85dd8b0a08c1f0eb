"""The fields of the structs in kernels/channels_last, which say what each does. A missing tensor is None."""

from enum import IntEnum
from typing import Annotated, ClassVar, NamedTuple

from cnn_mr.backends.native.channels_last.arithmetic import Arithmetic
from cnn_mr.backends.native.channels_last.layout import Type, blocks, words
from cnn_mr.backends.native.lanes import whole_lanes
from cnn_mr.graph.calls import Call, Operand, Reusable, Written
from cnn_mr.graph.ops.activation import Function
from cnn_mr.graph.ops.pool import Pooling
from cnn_mr.graph.ops.window import Window
from cnn_mr.graph.tensors import Shape, Slice, Tensor, Vector

NOTHING = Vector("nothing", 0)
IDENTITY = -1
WINOGRAD_POINTS = 36
# As in kernels/channels_last/norm.h, where the second is the shift.
COEFFICIENTS = 6
# A tensor on the far side of a step's item.
Far = Annotated[Operand, "far"]
# A stored tensor, of which a step reads what it needs.
Whole = Annotated[Operand, "whole"]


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
    type: Type = Type.FLOAT32

    @property
    def floats(self) -> int:
        columns, depth = (self.inputs, self.outputs) if self.flipped else (self.outputs, self.inputs)
        stored = Type.FLOAT32 if (self.form, self.type) == (Form.WINOGRAD, Type.BFLOAT16) else self.type
        terms = words(depth, stored) * (self.taps if self.form is Form.PATCHES else 1)
        copies = {Form.PATCHES: 1, Form.WINOGRAD: WINOGRAD_POINTS, Form.SCATTER: self.taps}[self.form]
        return 16 * copies * (blocks(columns) * (terms | 1) | 1)


def coefficients_of(w: Slice) -> Vector:
    """Of the normalisation that has these weights."""
    return Vector(f"coefficients of {w}", COEFFICIENTS * whole_lanes(w.size))


class Kernel(Call):
    """All threads run it together."""


class Step(Call):
    """One thread runs it on one item of a sweep."""

    # The names of its `Far` and its `Whole` fields.
    far: ClassVar[tuple[str, ...]] = ()
    whole: ClassVar[tuple[str, ...]] = ()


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
    x: Reusable[Tensor]
    coefficients: Vector
    addend: Reusable[Tensor | None]
    y: Written[Tensor]
    function: int = IDENTITY

    @property
    def is_cheap(self) -> bool:
        return not self.addend


class Slope(Pixelwise):
    may_overwrite = ("dy", "x")  # In the order in which they are tried.

    x: Tensor
    coefficients: Vector
    dy: Tensor
    dx: Written[Tensor]
    function: Function


class Denormalise(Pixelwise):
    x: Tensor | None
    dy: Reusable[Tensor]
    coefficients: Vector
    dx: Written[Tensor]

    @property
    def is_cheap(self) -> bool:
        return True


class Gate(Pixelwise):
    x: Reusable[Tensor | None]
    gate: Tensor | None
    spread: Tensor | None
    y: Written[Tensor]

    @property
    def is_cheap(self) -> bool:
        return True


class Enlarge(Pixelwise):
    x: Whole[Tensor]
    y: Written[Tensor]
    factor: int
    bilinear: bool

    @property
    def is_cheap(self) -> bool:
        return True


class Convert(Pixelwise):
    x: Tensor
    y: Written[Tensor]


class QuantisePixels(Pixelwise):
    x: Tensor
    factors: Slice
    zero: Slice
    y: Written[Tensor]

    @property
    def is_cheap(self) -> bool:
        return True


class Sums(Pixelwise):
    x: Tensor
    other: Tensor | None
    coefficients: Vector
    sums: Written[Tensor]
    of: Shape


class Moments(Pixelwise):
    x: Tensor
    sums: Written[Tensor]
    of: Shape


class _Forward(Step):
    x: Far[Tensor]
    packed: Tensor
    b: Slice | Vector
    y: Written[Tensor]
    filters: Filters
    window: Window


class Convolve(_Forward):
    arithmetic: Arithmetic
    zero: Slice | Vector = NOTHING


class Expand(Convolve):
    far: ClassVar[tuple[str, ...]] = ()


class Winograd(_Forward):
    pass


class WholeWinograd(_Forward):
    zero: Slice


class DepthwiseForward(_Forward):
    pass


class WinogradGradient(Step):
    x: Far[Tensor]
    dy: Tensor
    sums: Written[Tensor]
    filters: Filters
    window: Window


class ConvolveGradient(WinogradGradient):
    arithmetic: Arithmetic


class Scatter(Step):
    dy: Far[Tensor]
    packed: Tensor
    dx: Written[Tensor]
    filters: Filters
    window: Window
    arithmetic: Arithmetic


class DepthwiseBackward(Step):
    x: Tensor
    dy: Far[Tensor]
    packed: Tensor | None
    dx: Written[Tensor | None]
    sums: Written[Tensor]
    filters: Filters
    window: Window


class Pool(Step):
    x: Far[Tensor]
    y: Written[Tensor]
    taken: Written[Tensor | None]
    window: Window
    pooling: Pooling


class Unpool(Step):
    dy: Far[Tensor]
    taken: Far[Tensor | None]
    dx: Written[Tensor]
    window: Window
    pooling: Pooling


class EnlargeBackward(Step):
    dy: Far[Tensor]
    dx: Written[Tensor]
    factor: int
    bilinear: bool


class NormalisePixels(Step):
    x: Tensor
    w: Slice
    b: Slice
    y: Written[Tensor]
    epsilon: float


class NormalisePixelsBackward(Step):
    x: Tensor
    dy: Tensor
    w: Slice
    dx: Written[Tensor | None]
    sums: Written[Tensor]
    of: Shape
    epsilon: float


class PackFilters(Kernel):
    w: Slice
    coefficients: Vector
    packed: Written[Tensor]
    filters: Filters


class UnpackGradient(Kernel):
    sums: Tensor
    dw: Slice
    filters: Filters
    slots: int


class UnfoldGradient(Kernel):
    w: Slice
    coefficients: Vector
    totals: Slice
    dw: Slice
    db: Slice
    dscale: Slice
    dshift: Slice


class DenseOfOne(Kernel):
    x: Tensor
    packed: Tensor
    b: Slice
    y: Written[Tensor]
    filters: Filters


class ImageTotals(Kernel):
    cursor: Vector
    sums: Tensor
    of: Shape
    y: Written[Tensor]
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
    biases: Slice | Vector
    coefficients: Vector
    epsilon: float


class LoadPixels(Kernel):
    cursor: Vector
    pixels: Vector
    order: Vector
    augmentations: Vector
    scale: Vector
    offset: Vector
    y: Written[Tensor]


class CopyPixelChannels(Kernel):
    cursor: Vector
    x: Tensor
    y: Written[Tensor]
    shift: int


class MaskLoss(Kernel):
    cursor: Vector
    labels: Vector
    x: Tensor
    dx: Written[Tensor]
    losses: Vector
    mean: bool
    alpha: Vector
    factor: int
    dice: float


class StoreMasks(Kernel):
    cursor: Vector
    x: Tensor
    classes: Vector
    factor: int


class ToLanes(Kernel):
    cursor: Vector
    x: Tensor
    y: Written[Tensor]


class FromLanes(Kernel):
    cursor: Vector
    x: Tensor
    y: Written[Tensor]
