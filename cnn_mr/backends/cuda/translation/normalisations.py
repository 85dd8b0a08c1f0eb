"""Batch and layer normalisation: steps that sum, and expressions that apply what those found."""

from cnn_mr.backends.cuda.expressions import GIVEN, at, by_channel, minus, plus, times, times_plus
from cnn_mr.backends.cuda.grids import EachPixel, EachValue, Summed
from cnn_mr.backends.cuda.launch import Sharing
from cnn_mr.backends.cuda.steps import Step, pixelwise
from cnn_mr.backends.cuda.terms import STORES, Term, term
from cnn_mr.backends.cuda.translation.convolutions import wanted
from cnn_mr.backends.cuda.translation.stretch import Stretch
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops.batch_norm import BatchNormBackward, BatchNormForward, FixedNormBackward, FixedNormForward
from cnn_mr.graph.ops.layer_norm import LayerNormBackward, LayerNormForward, LayerNormGradient
from cnn_mr.graph.tensors import Slice, Tensor, Vector

# The rows of the coefficients in kernels/batch_norm.cuh. The first two are also the channels of layer norm's `saved`.
ROWS = MEAN, INVERSE, SCALE, BIAS = range(4)


def steps(call: Call, stretch: Stretch) -> list[Step]:
    return _batch_norm(call, stretch) or _layer_norm(call)


def _batch_norm(call: Call, stretch: Stretch) -> list[Step]:
    match call:
        case BatchNormForward(cursor, x, w, b, y, _, moments, keep, epsilon):
            # The first row of x is the batch's first pixel.
            shifted = term("Present", cursor, minus(at(x), term("ByChannel", x, 0)))
            finish = term("BatchCoefficients", cursor, x, w, b, float(epsilon), float(keep), moments, _coefficients(w))
            sums = _sums(x, shifted, times(shifted, shifted), finish)
            return [sums, pixelwise(y, term("Present", cursor, _normalised(x, w)))]
        case BatchNormBackward(cursor, x, dy, w, _, dw, db, dx):
            slopes = Vector(f"slopes at {w.start}", 2 * w.size)
            finish = term("BatchSlopes", cursor, _coefficients(w), _of_parameters(dw, db), slopes)
            shared = times_plus(_centred(x, w), by_channel(slopes, 0), by_channel(slopes, 1))
            value = times(plus(at(dy), shared), by_channel(_coefficients(w), SCALE))
            return [_gradient_sums(x, dy, w, finish), pixelwise(dx, term("Present", cursor, value))]
        case FixedNormForward(x, w, b, statistics, y, epsilon):
            kernel = term("FixedCoefficients", w, b, statistics, float(epsilon), _coefficients(w))
            stretch.prepared(_coefficients(w), Step(kernel, EachValue(Sharing(w.size, items=w.size))))
            return [pixelwise(y, _normalised(x, w))]
        case FixedNormBackward(x, dy, w, _, dw, db, dx):
            sums = _gradient_sums(x, dy, w, _of_parameters(dw, db), is_aside=True)
            return [pixelwise(dx, times(at(dy), by_channel(_coefficients(w), SCALE))), sums]
    return []


def _layer_norm(call: Call) -> list[Step]:
    def normalised(x: Tensor, saved: Tensor) -> Term:
        return times(minus(at(x), term("ByPixel", saved, MEAN, 2, False)), term("ByPixel", saved, INVERSE, 2, False))

    match call:
        case LayerNormForward(x, w, b, y, saved, epsilon):
            kernel = term("NormalisePixels", at(x), float(epsilon), saved, STORES)
            return [Step(kernel, EachPixel(x.shape), ((y, times_plus(GIVEN, by_channel(w), by_channel(b))),), (saved,))]
        case LayerNormGradient(x, dy, saved, dw, db):
            return [_sums(x, times(at(dy), normalised(x, saved)), at(dy), _of_parameters(dw, db), is_aside=True)]
        case LayerNormBackward(x, dy, w, saved, dx):
            kernel = term("NormalisePixelsBackward", normalised(x, saved), times(at(dy), by_channel(w)), STORES)
            return [Step(kernel, EachPixel(x.shape), ((dx, times(GIVEN, term("ByPixel", saved, INVERSE, 2, False))),))]
    return []


def _coefficients(w: Slice) -> Vector:
    return Vector(f"coefficients at {w.start} of {w.vector.name}", len(ROWS) * w.size)


def _centred(x: Tensor, w: Slice) -> Term:
    return minus(at(x), by_channel(_coefficients(w), MEAN))


def _normalised(x: Tensor, w: Slice) -> Term:
    return times_plus(_centred(x, w), by_channel(_coefficients(w), SCALE), by_channel(_coefficients(w), BIAS))


def _of_parameters(dw: Slice, db: Slice) -> Term:
    return term("OfParameters", dw, wanted(db))


def _gradient_sums(x: Tensor, dy: Tensor, w: Slice, finish: Term, is_aside: bool = False) -> Step:
    standardised = times(_centred(x, w), by_channel(_coefficients(w), INVERSE))
    return _sums(x, times(at(dy), standardised), at(dy), finish, is_aside)


def _sums(x: Tensor, first: Term, second: Term, finish: Term, is_aside: bool = False) -> Step:
    kernel = term("Sums", term("Values", first, second), finish)
    return Step(kernel, Summed(x.shape, x.shape.area, 2), is_aside=is_aside)
