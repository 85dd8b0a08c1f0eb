"""Steps that run side by side, on several streams, since one of them alone may fill little of a GPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from cnn_mr.backends.cuda import ordinary
from cnn_mr.backends.cuda.grids import Product
from cnn_mr.backends.cuda.launch import AHEAD, BEHIND, MAIN, Launch, Part, Wait
from cnn_mr.backends.cuda.steps import Step
from cnn_mr.backends.cuda.terms import term
from cnn_mr.backends.cuda.translation.convolutions import geometry
from cnn_mr.graph.calls import Call, Fused
from cnn_mr.graph.ops.recurrent import EACH_STEP, RecurrenceForward

# The first part's projection and the last's output are not hidden, and each part costs three launches.
MOST_PARTS, LEAST_STEPS = 4, 8


class WithGradients(Fused):
    """Its first steps are weights' gradients. They run beside the others, which carry the backward pass on."""

    def launches(self, part: Part, launches_of: Callable[[Call, Part], list[Launch]]) -> Iterator[Launch | Wait]:
        yield Wait(BEHIND, MAIN)
        for call in self.calls:
            yield from launches_of(call, part._replace(stream=BEHIND) if _is_aside(call) else part)
        yield Wait(MAIN, BEHIND)


class AroundRecurrence(Fused):
    """A projection, its recurrence, and perhaps the layer on each step of its output."""

    def launches(self, part: Part, _: object) -> Iterator[Launch | Wait]:
        """While the recurrence takes some of the steps, the next ones are projected, and the last get their output."""
        projection, recurrence, *readers = self.calls
        assert isinstance(recurrence, RecurrenceForward)
        length = recurrence.previous.shape.width
        count = min(MOST_PARTS, length // LEAST_STEPS)
        ranges = [range(*ends) for ends in pairwise(math.ceil(length * number / count) for number in range(count + 1))]
        yield Wait(AHEAD, MAIN)
        for steps in ranges:
            yield from _for_steps(projection, steps, part._replace(stream=AHEAD))
            yield Wait(MAIN, AHEAD)
            yield from ordinary.recurrence_forward(recurrence, steps)
            for reader in readers:
                yield Wait(BEHIND, MAIN)
                yield from _for_steps(reader, steps, part._replace(stream=BEHIND))
        if readers:
            yield Wait(MAIN, BEHIND)


def grouped(stretch: Sequence[Call]) -> list[Call]:
    """No buffer is reused within a group, so its streams cannot overwrite what another still reads."""
    groups, start = list[Call](), 0
    while start < len(stretch):
        rest = stretch[start:]
        groups.append(_with_gradients(rest) or _around_recurrence(rest) or rest[0])
        start += len(groups[-1].parts())
    return groups


def _is_aside(call: Call) -> bool:
    return isinstance(call, Step) and call.is_aside


def _with_gradients(calls: Sequence[Call]) -> Call | None:
    """Up to the next gradients, or to a call that needs them or the host."""
    if not _is_aside(calls[0]):
        return None
    ends = (
        number
        for number, (earlier, call) in enumerate(pairwise(calls), 1)
        if call.on_host or not call.tensors() or _is_aside(call) > _is_aside(earlier)
    )
    return WithGradients(tuple(calls[: next(ends, len(calls))]))


def _around_recurrence(calls: Sequence[Call]) -> Call | None:
    """Not in both directions, where the last step's projection is needed at once."""
    match calls[:2]:
        case Step() as projection, RecurrenceForward(x=x, y=y, previous=previous):
            units, _, length = previous.shape
            if _is_product(projection) and x in projection.outputs() and y.shape.channels == units:
                has_reader = len(calls) > 2 and y.shape.width == length and _reads_each_step(calls[2], calls[1])
                return AroundRecurrence(tuple(calls[: 2 + has_reader])) if length >= 2 * LEAST_STEPS else None
    return None


def _is_product(call: Call) -> bool:
    return isinstance(call, Step) and call.kernel.name == "ConvForward"


def _reads_each_step(call: Call, recurrence: Call) -> bool:
    if not (isinstance(call, Step) and _is_product(call)):
        return False
    y = recurrence.outputs()[0]
    output = y.shape._replace(channels=call.outputs()[0].shape.channels)
    return call.kernel.parameters[:2] == (geometry(y.shape, output, EACH_STEP), y)


def _for_steps(call: Call, steps: range, part: Part) -> list[Launch]:
    assert isinstance(call, Step)
    assert isinstance(call.grid, Product)
    kernel = term(call.kernel.name, *call.kernel.parameters[:-2], steps.start, len(steps))
    return replace(call, kernel=kernel, grid=Product(call.grid.sizes._replace(rows=len(steps)))).launches(part)
