"""The launches of recurrent layers. A recurrence fills little of a GPU, so its neighbours work beside it."""

import math
from collections.abc import Sequence
from itertools import pairwise

from cnn_mr.backends.cuda.grids import (
    AHEAD,
    BEHIND,
    MAIN,
    UNUSED,
    Launch,
    by_item,
    by_weight,
    conv_geometry,
    product,
    template,
)
from cnn_mr.backends.cuda.tiling import Sizes
from cnn_mr.graph.ops.conv import ConvForward
from cnn_mr.graph.ops.recurrent import EACH_STEP, RecurrenceBackward, RecurrenceForward
from cnn_mr.graph.tensors import Slice, Vector

# The first part's projection and the last's output are not hidden, and each part costs three launches.
MOST_PARTS, LEAST_STEPS = 4, 8


def forward(call: RecurrenceForward, steps: range) -> list[Launch]:
    units, _, length = call.previous.shape
    left = Slice(call.w.vector, call.w.start, call.b.size * (call.rank or units))
    transposed, sizes = (
        Vector("transposed weights", left.size),
        (call.y.shape.channels // units, units, length, call.y.shape.width),
    )
    arguments = *vars(call).values(), transposed, _scratch(call), sizes, steps.start, steps.stop
    first = [] if steps.start else [by_weight("transpose", left.size, left, transposed, call.b.size)]
    return [*first, by_item("recurrence_forward", call.x.batch, call.b.size, *arguments)]


def backward(call: RecurrenceBackward) -> Launch:
    units, _, length = call.previous.shape
    sizes = call.dy.shape.channels // units, units, length, call.dy.shape.width
    return by_item("recurrence_backward", call.dy.batch, units, *vars(call).values(), _scratch(call), sizes)


def _scratch(call: RecurrenceForward | RecurrenceBackward) -> Vector:
    return Vector("one step", call.previous.batch * (4 * call.previous.shape.channels + call.rank))


def can_overlap(projection: ConvForward, recurrence: RecurrenceForward) -> bool:
    """Not in both directions, where the last step's projection is needed at once."""
    units, _, length = recurrence.previous.shape
    return projection.y == recurrence.x and recurrence.y.shape.channels == units and length >= 2 * LEAST_STEPS


def reads_each_step(call: ConvForward, recurrence: RecurrenceForward) -> bool:
    return (call.x, call.window, call.y.shape[1:]) == (recurrence.y, EACH_STEP, recurrence.previous.shape[1:])


def overlapped(projection: ConvForward, recurrence: RecurrenceForward, output: ConvForward | None) -> list[Launch]:
    """While the recurrence takes one part of the steps, the next part is projected, and the last gets its output."""
    length = recurrence.previous.shape.width
    count = min(MOST_PARTS, length // LEAST_STEPS)
    parts = [range(*ends) for ends in pairwise(math.ceil(length * part / count) for part in range(count + 1))]
    launches = coming_after([MAIN, BEHIND], _for_steps(projection, parts[0], AHEAD))
    for part, following in zip(parts, [*parts[1:], None], strict=True):
        launches += coming_after([AHEAD], forward(recurrence, part))
        launches += _for_steps(projection, following, AHEAD) if following else []
        launches += coming_after([MAIN], _for_steps(output, part, BEHIND)) if output else []
    return launches


def coming_after(streams: Sequence[int], launches: Sequence[Launch]) -> list[Launch]:
    return [launches[0]._replace(after=tuple(streams)), *launches[1:]]


def _for_steps(call: ConvForward, steps: range, stream: int) -> list[Launch]:
    problem = template("StepsForward", conv_geometry(call.x, call.y, call.window), steps.start, len(steps))
    sizes = Sizes(call.b.size, call.x.batch * len(steps), call.w.size // call.b.size)
    return product(problem, sizes, call.w, call.x, call.b, call.y, UNUSED, stream=stream)
