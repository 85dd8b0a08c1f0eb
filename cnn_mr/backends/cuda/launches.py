"""From a plan's calls to kernel launches: translate, fuse, overlap, assign buffers, and split the batch."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from cnn_mr.backends.backend import Precision
from cnn_mr.backends.cuda import ordinary
from cnn_mr.backends.cuda.fusion import fused
from cnn_mr.backends.cuda.launch import Launch, Part, Wait
from cnn_mr.backends.cuda.overlaps import AroundRecurrence, WithGradients, grouped
from cnn_mr.backends.cuda.steps import Step
from cnn_mr.backends.cuda.terms import room
from cnn_mr.backends.cuda.translation import translated
from cnn_mr.graph.buffers import assign_buffers, buffers_of
from cnn_mr.graph.calls import Call, unfused
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Tensor, Vector

# A process's tasks run the same few programs, and lowering one takes as long as many steps.
PROGRAMS_KEPT = 8


@lru_cache(PROGRAMS_KEPT)
def compiled(stretches: tuple[tuple[Call, ...], ...], precision: Precision) -> list[list[Call]]:
    groups = [grouped(stretch) for stretch in fused(translated(stretches, precision))]
    return assign_buffers(groups, room, lambda call, group: ())


def memory_for(plan: Plan, precision: Precision) -> tuple[int, int]:
    """The bytes that training takes whatever the batch, and for each of its samples. It leaves out partial sums."""
    program = plan.program(Goal.TRAIN, passes=lambda _, *stretches: compiled(tuple(map(tuple, stretches)), precision))
    steps = (call for call in unfused(program) if isinstance(call, Step))
    made = {vector for step in steps for vector in step.arguments() if isinstance(vector, Vector)}
    filters = sum(vector.size * (2 if vector.dtype == "bfloat16" else 4) for vector in made)
    return plan.parameter_bytes() + filters, 4 * sum(buffer.size for buffer in buffers_of(program))


def launches(program: Sequence[Call], parts: int = 1) -> Iterator[Launch | Wait]:
    """The calls up to the last that has tensors run once for each of the batch's `parts`."""
    count = next((number for number in range(len(program), 0, -1) if program[number - 1].tensors()), 0)
    batch = program[count - 1].tensors()[0].batch if count else 1
    size, on_tensors = math.ceil(batch / parts), program[:count]
    if size < batch:
        on_tensors = [
            call.mapped(lambda value: value.with_batch(size) if isinstance(value, Tensor) else value)
            for call in on_tensors
        ]
    for skip in range(0, batch, size):
        yield from _launches_of_groups(on_tensors, Part(batch, skip, size))
    yield from _launches_of_groups(program[count:], Part(batch, 0, size))


def _launches_of_groups(groups: Sequence[Call], part: Part) -> Iterator[Launch | Wait]:
    for group in groups:
        if isinstance(group, WithGradients | AroundRecurrence):
            yield from group.launches(part, _launches_of)
        else:
            yield from _launches_of(group, part)


def _launches_of(call: Call, part: Part) -> list[Launch]:
    return call.launches(part) if isinstance(call, Step) else ordinary.launches(call, part)
