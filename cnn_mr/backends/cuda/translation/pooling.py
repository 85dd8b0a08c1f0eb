"""Pooling. A mean over whole feature maps is a sum for each sample."""

from cnn_mr.backends.cuda.expressions import GIVEN, at, times
from cnn_mr.backends.cuda.grids import EachRun
from cnn_mr.backends.cuda.steps import Step, pixelwise
from cnn_mr.backends.cuda.terms import NOTHING, STORES, Term, term
from cnn_mr.backends.cuda.translation.convolutions import geometry
from cnn_mr.backends.cuda.translation.pixelwise import summed_by_sample
from cnn_mr.backends.cuda.translation.stretch import Stretch
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops.pool import PoolBackward, PoolForward, Pooling
from cnn_mr.graph.tensors import Tensor


def steps(call: Call, stretch: Stretch) -> list[Step]:
    if not isinstance(call, PoolForward | PoolBackward):
        return []
    x, y, window = call.x, call.y if isinstance(call, PoolForward) else call.dy, call.window
    if call.pooling is not Pooling.MAX and window[:2] == x.shape[1:] and not any(window[4:6]):
        if isinstance(call, PoolForward):
            return [summed_by_sample(at(x), x.shape, y, times(GIVEN, 1 / x.shape.area))]
        return [pixelwise(call.dx, times(term("BySample", y), 1 / x.shape.area))]

    has_winners = call.pooling is Pooling.MAX and x in stretch.unpooled
    winners = (Tensor(f"maxima of {x.name} in {window} to {y.shape}", y.batch, y.shape),) if has_winners else ()

    def kernel(name: str, given: Tensor) -> Term:
        source = term(name, geometry(x.shape, y.shape, window), call.pooling, at(given), *(winners or [NOTHING]))
        return term("EachRun", source, STORES)

    if isinstance(call, PoolForward):
        return [Step(kernel("Pooled", x), EachRun(y.shape), ((y, GIVEN),), winners)]
    return [Step(kernel("Unpooled", y), EachRun(x.shape), ((call.dx, GIVEN),))]
