"""The launches of the kernels in kernels/*.cu, which take a call's fields and then their sizes as arguments."""

import math

from cnn_mr.backends.cuda import masks
from cnn_mr.backends.cuda.launch import Launch, Part, by_item, by_value
from cnn_mr.graph import calls
from cnn_mr.graph.calls import Call
from cnn_mr.graph.losses import LossCall
from cnn_mr.graph.losses.ctc import CtcLoss
from cnn_mr.graph.losses.pixels import PixelCrossEntropyLoss, StoreClasses
from cnn_mr.graph.ops.conv import GroupedConvGradient
from cnn_mr.graph.ops.multiply import GateGradient
from cnn_mr.graph.ops.recurrent import RecurrenceBackward, RecurrenceForward
from cnn_mr.graph.tensors import Slice, Vector


def launches(call: Call, part: Part) -> list[Launch]:
    if isinstance(call, RecurrenceForward):
        return recurrence_forward(call, range(call.previous.shape.width))
    if isinstance(call, PixelCrossEntropyLoss | StoreClasses):
        return masks.launches(call, part)
    return [_launch(call, part)]


def _launch(call: Call, part: Part) -> Launch:
    kernel, fields, place = call.kernel_name(), tuple(call.arguments()), (part.batch, part.skip)
    match call:
        case calls.LoadBatch(y=y):
            return by_value(kernel, y.batch * y.shape.area, *fields, place, y.shape)
        case calls.LoadFeatures(y=x) | calls.StoreScores(x=x):
            return by_value(kernel, x.batch * x.shape.size, *fields, place, x.shape.channels, x.shape.area)
        case calls.NextBatch():
            return Launch(kernel, 1, 1, fields)
        case GroupedConvGradient(x, dy, dw, db):
            shapes = x.batch, x.shape, dy.shape
            return by_item(kernel, dw.size + db.size, dy.batch * dy.shape.area, *fields, part.skip > 0, shapes)
        case GateGradient(x, _, dgate):
            count = x.shape.size // dgate.shape.size
            return by_item(kernel, x.batch * dgate.shape.size, count, *fields, count)
        case RecurrenceBackward(dy=dy, previous=previous):
            sizes = dy.shape.channels // previous.shape.channels, *previous.shape[::2], dy.shape.width
            return by_item(kernel, dy.batch, previous.shape.channels, *fields, _one_step(call), sizes)
        case CtcLoss(x=x, paths=paths):
            classes, _, steps = x.shape
            rows = Vector("rows of paths", x.batch * (steps + 2 * paths.shape.channels))
            return by_item(kernel, x.batch, steps, *fields, rows, place, classes, steps)
        case LossCall(x=x):
            classes, _, steps = x.shape
            return by_item(kernel, x.batch * steps, classes, *fields, place, classes, steps)
        case calls.Accumulate(total=total) | calls.Average(total=total):
            return by_value(kernel, total.size, *fields)
        case calls.SumSquares(gradient, sums):
            return by_item(kernel, sums.size, math.ceil(gradient.size / sums.size), *fields, gradient.size)
        case calls.ClipGradient(gradient, sums):
            return by_value(kernel, gradient.size, *fields, sums.size)
        case calls.SgdStep(weights=weights, shares=shares):
            return by_value(kernel, weights.size, *fields, shares.size > 1)
        case calls.AdamStep(weights=weights, shares=shares):
            return by_value(kernel, weights.size, *fields, 1 - call.beta1, 1 - call.beta2, shares.size > 1)
    # Any other kernel gets a thread for each value of its output. After the fields come its tensors' shapes.
    y = call.outputs()[0]
    return by_value(kernel, y.batch * y.shape.size, *fields, *(tensor.shape for tensor in call.tensors()))


def recurrence_forward(call: RecurrenceForward, steps: range) -> list[Launch]:
    units, _, length = call.previous.shape
    left = Slice(call.w.vector, call.w.start, call.b.size * (call.rank or units))
    transposed = Vector("transposed weights", left.size)
    sizes = call.y.shape.channels // units, units, length, call.y.shape.width
    arguments = *call.arguments(), transposed, _one_step(call), sizes, steps.start, steps.stop
    first = [] if steps.start else [by_value("transpose", left.size, left, transposed, call.b.size)]
    return [*first, by_item("recurrence_forward", call.x.batch, call.b.size, *arguments)]


def _one_step(call: RecurrenceForward | RecurrenceBackward) -> Vector:
    return Vector("one step", call.previous.batch * (4 * call.previous.shape.channels + call.rank))
