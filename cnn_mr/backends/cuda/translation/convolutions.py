"""Convolutions and dense layers become matrix products. Depthwise ones have kernels of their own."""

import math

from cnn_mr.backends.cuda.expressions import GIVEN, by_channel, plus
from cnn_mr.backends.cuda.grids import EachRun, EachValue, Product, Summed
from cnn_mr.backends.cuda.launch import Sharing
from cnn_mr.backends.cuda.steps import Step
from cnn_mr.backends.cuda.terms import NOTHING, SAMPLES, STORES, Term, padded, term
from cnn_mr.backends.cuda.tiling import Sizes
from cnn_mr.backends.cuda.translation.stretch import Stretch
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops import conv, dense
from cnn_mr.graph.ops.window import Window
from cnn_mr.graph.tensors import Shape, Slice, Tensor, Vector, discarded, zeros

# Below this many multiplications a sample, packing float32 filters costs more than it saves.
WORTH_PACKING = 2**20
# Past these, a depthwise kernel's strip would not fit the registers, or would take long to compile.
WIDEST_DEPTHWISE, LONGEST_STRIDE, LONGEST_REACH = 9, 2, 64


def as_convolution(call: Call) -> Call:
    """A dense layer is one whose window is its whole input."""

    def whole(x: Tensor) -> Window:
        return Window(*x.shape[1:], *x.shape[1:])

    match call:
        case dense.DenseForward(x, w, b, y):
            return conv.ConvForward(x, w, b, y, whole(x))
        case dense.DenseBackward(dy, w, dx):
            return conv.ConvBackward(dy, w, dx, whole(dx))
        case dense.DenseGradient(x, dy, dw, db):
            return conv.ConvGradient(x, dy, dw, db, whole(x))
    return call


def geometry(x: Shape, y: Shape, window: Window) -> Term:
    return term("Geometry", SAMPLES, *x, *y, *window)


def steps(call: Call, stretch: Stretch) -> list[Step]:
    return _product(as_convolution(call), stretch) or _depthwise(call, stretch)


def _product(call: Call, stretch: Stretch) -> list[Step]:
    is_rounded = stretch.precision == "bfloat16"
    pitch, value_bytes = (padded, 2) if is_rounded else (int, 4)

    def filters(w: Slice, x: Shape, y: Shape, taps: int) -> tuple[Vector | Slice, bool]:
        would_be_wider = x.channels % 4 == 0 and (taps > 1 or w.start % 4 > 0)
        if is_rounded or (would_be_wider and w.size * max(y.area, 4) >= WORTH_PACKING):
            return _packed(w, x.channels, taps, stretch, is_rounded), True
        return w, False

    match call:
        case conv.ConvForward(x, w, b, y, window):
            taps = window.height * window.width
            operands = stretch.operand(x), *filters(w, x.shape, y.shape, taps)
            kernel = term("ConvForward", geometry(x.shape, y.shape, window), *operands, STORES, 0, y.shape.area)
            sizes = Sizes(y.shape.area, y.shape.channels, taps * pitch(x.shape.channels), value_bytes)
            return [Step(kernel, Product(sizes), ((y, _biased(b)),))]
        case conv.ConvBackward(dy, w, dx, window):
            operands = stretch.operand(dy), *filters(w, dx.shape, dy.shape, window.height * window.width)
            kernel = term("ConvBackward", geometry(dx.shape, dy.shape, window), *operands, STORES)
            pixels = math.ceil(dx.shape.height / window.stride_y) * math.ceil(dx.shape.width / window.stride_x)
            taps = math.prod(map(_taps_of_a_phase, window[:2], window[2:4], window[6:]))
            phases = window.stride_y * window.stride_x
            sizes = Sizes(pixels, dx.shape.channels, taps * pitch(dy.shape.channels), value_bytes, phases)
            return [Step(kernel, Product(sizes), ((dx, GIVEN),))]
        case conv.ConvGradient(x, dy, dw, db, window):
            given = stretch.operand(x), stretch.operand(dy)
            kernel = term("ConvGradient", geometry(x.shape, dy.shape, window), *given, dw, wanted(db))
            sizes = Sizes(db.size, window.height * window.width * pitch(x.shape.channels), dy.shape.area, value_bytes)
            return [Step(kernel, Product(sizes, is_gradient=True, has_biases=wanted(db) == db), is_aside=True)]
    return []


def _taps_of_a_phase(size: int, stride: int, dilation: int) -> int:
    return math.ceil(size * math.gcd(stride, dilation) / stride)


def _depthwise(call: Call, stretch: Stretch) -> list[Step]:
    match call:
        case conv.GroupedConvForward(x, w, b, y, window, groups) if _is_depthwise(x, y, window, groups):
            strip, filters = _strip(y.shape), _packed(w, groups, w.size // groups, stretch)
            kernel = term("DepthwiseForward", geometry(x.shape, y.shape, window), strip, x, filters, STORES)
            return [Step(kernel, EachRun(y.shape, strip), ((y, _biased(b)),))]
        case conv.GroupedConvBackward(dy, w, dx, window, groups) if _is_depthwise(dx, dy, window, groups):
            strip = _strip(dx.shape) if window.stride_x == 1 else 2 * window.stride_x
            filters = _packed(w, groups, w.size // groups, stretch)
            kernel = term("DepthwiseBackward", geometry(dx.shape, dy.shape, window), strip, dy, filters, STORES)
            return [Step(kernel, EachRun(dx.shape, strip), ((dx, GIVEN),))]
        case conv.GroupedConvGradient(x, dy, dw, db, window, groups) if _is_depthwise(x, dy, window, groups):
            terms = term("DepthwiseTaps", geometry(x.shape, dy.shape, window), strip := _strip(dy.shape), x, dy)
            kernel = term("Sums", terms, term("OfDepthwiseTaps", *window[:2], dw, wanted(db)))
            strips = dy.shape.height * math.ceil(dy.shape.width / strip)
            return [Step(kernel, Summed(dy.shape, strips, window.width + 1, window.height, 4), is_aside=True)]
    return []


def _is_depthwise(x: Tensor, y: Tensor, window: Window, groups: int) -> bool:
    fits = window.width <= WIDEST_DEPTHWISE and window.stride_x <= LONGEST_STRIDE
    fits &= max(window.reach[1], window.left) <= LONGEST_REACH
    return fits and groups == x.shape.channels == y.shape.channels


def _strip(shape: Shape) -> int:
    """At 224 pixels, every layer's width is a multiple of 7."""
    return 7 if shape.width % 7 == 0 else 4


def _packed(w: Slice, channels: int, taps: int, stretch: Stretch, is_rounded: bool = False) -> Vector:
    name = f"filters at {w.start} of {w.vector.name}"
    packed = Vector(name, w.size // channels * padded(channels), "bfloat16") if is_rounded else Vector(name, w.size)
    return stretch.prepared(packed, Step(term("PackFilters", w, packed), EachValue(Sharing(channels, taps, w.size))))


def _biased(b: Slice) -> Term:
    return GIVEN if b == zeros(b.size) else plus(GIVEN, by_channel(b))


def wanted(gradient: Slice) -> Slice | Term:
    return NOTHING if gradient == discarded(gradient.size) else gradient
