"""What each unit of nodes costs for one batch: estimated from its shapes, or timed."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cnn_mr.backends.backend import Backend
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops import conv
from cnn_mr.graph.ops.activation import ActivationForward
from cnn_mr.graph.ops.dense import DenseBackward, DenseForward, DenseGradient
from cnn_mr.graph.ops.recurrent import RecurrenceBackward, RecurrenceForward
from cnn_mr.graph.plan import Goal, Plan, backward_calls, forward_calls
from cnn_mr.graph.tensors import Tensor, Vector
from cnn_mr.runtime.engine import write_for_one_batch
from cnn_mr.runtime.host_calls import bind
from cnn_mr.runtime.pipeline.allocation import best_cuts, units
from cnn_mr.runtime.update import StepKernel, Update
from cnn_mr.runtime.user_code import Sources

# In multiplications of a convolution. They were fitted to the native kernels' times.
PER_VALUE, PER_WEIGHT, PER_CROSSING = 8, 60, 15
WINOGRAD_SHARE, PER_TRANSFORM, WINOGRAD_CHANNELS = 0.3, 30, 16
ROUNDS = 9


class Costs(NamedTuple):
    """`crossing` is what it costs each of two stages to pass on a unit's output, and to pass back its gradient."""

    forward: Sequence[float]
    backward: Sequence[float]
    update: Sequence[float]
    crossing: Sequence[float]

    def cuts(self, stages: int) -> list[int]:
        return best_cuts([sum(unit) for unit in zip(*self[:3], strict=True)], self.crossing[:-1], stages)


class _Unit(NamedTuple):
    forward: list[Call]
    backward: list[Call]
    weights: int
    y: Tensor


def _lowered(plan: Plan, goal: Goal) -> list[_Unit]:
    lowered, found = plan.lowered(goal), []
    for nodes in units(plan.graph):
        layers, weights = lowered[nodes.start : nodes.stop], plan.graph.span(plan.weights, nodes)
        found.append(_Unit(forward_calls(layers), backward_calls(layers), weights.stop - weights.start, layers[-1].y))
    return found


def estimated(plan: Plan, goal: Goal) -> Costs:
    """The same on every machine and back end."""
    found, directions = _lowered(plan, goal), 2 if goal.goes_backward else 1
    return Costs(
        [sum(map(_estimate, unit.forward)) for unit in found],
        [sum(map(_estimate, unit.backward)) for unit in found],
        [PER_WEIGHT * unit.weights if goal.goes_backward else 0 for unit in found],
        [PER_CROSSING * directions * plan.batch * unit.y.shape.size for unit in found],
    )


def _estimate(call: Call) -> float:
    """A call that is not listed here costs what it takes to move its tensors."""
    values = sum(tensor.batch * tensor.shape.size for tensor in call.tensors())
    match call:
        case ActivationForward():  # The kernel before it does that.
            return 0
        case conv.ConvForward(x, w, _, y) | conv.ConvBackward(y, w, x) | conv.ConvGradient(x, y, w):
            products: float = w.size * y.batch * y.shape.area
            if call.window[:4] == (3, 3, 1, 1) and min(x.shape.channels, y.shape.channels) >= WINOGRAD_CHANNELS:
                products = WINOGRAD_SHARE * products + PER_TRANSFORM * values
        case conv.GroupedConvForward(w=w, y=y) | conv.GroupedConvBackward(y, w) | conv.GroupedConvGradient(dy=y, dw=w):
            products = w.size * y.batch * y.shape.area
        case DenseForward(x, w) | DenseBackward(x, w) | DenseGradient(x, _, w):
            products = w.size * x.batch
        case RecurrenceForward(w=w, previous=states) | RecurrenceBackward(w=w, previous=states):
            products = w.size * states.batch * states.shape.width
        case _:
            products = 0
    return products + PER_VALUE * values


def timed(backend: Backend, plan: Plan, goal: Goal, optimizer: StepKernel | None, code: Sources) -> Costs:
    """Seconds on blank images. The units run in their real order, so each finds the caches as it would in a run.

    Noise only ever adds, so the least time counts.
    """
    found, directions = _lowered(plan, goal), 2 if goal.goes_backward else 1

    def update(number: int, unit: _Unit) -> list[Call]:
        weights, gradient = (Vector(f"{name} {number}", unit.weights) for name in ("weights", "gradient"))
        if not (unit.weights and optimizer):
            return []
        return Update(optimizer).lower(plan.cursor, 1, weights, gradient, plan.shares)[0]

    stretches = backend.compiled(plan, *(unit.forward for unit in found), *(unit.backward for unit in reversed(found)))
    stretches += [update(number, unit) for number, unit in enumerate(found)]
    replays = [bind(backend, stretch, 1, code) for stretch in stretches]
    write_for_one_batch(backend, plan, plan.graph.initial_values(0))
    rounds = []
    for _ in range(ROUNDS):
        marks = [backend.mark()]
        for replay in replays:
            replay(1)
            marks.append(backend.mark())
        for unit in found:
            backend.copy(unit.y, backend, Tensor("crossing tensor", plan.batch, unit.y.shape))
            marks.append(backend.mark())
        rounds.append([backend.seconds(*ends) for ends in pairwise(marks)])
    forward, backward, updates, crossing = np.min(rounds, axis=0).reshape(4, -1)
    return Costs(forward.tolist(), backward[::-1].tolist(), updates.tolist(), (directions * crossing).tolist())
