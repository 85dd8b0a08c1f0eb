"""Groups the calls that a back end may run as one kernel, or side by side."""

from collections.abc import Sequence

from cnn_mr.graph.calls import Call, Fused
from cnn_mr.graph.ops.activation import ActivationBackward, ActivationForward
from cnn_mr.graph.ops.conv import ConvForward, ConvGradient
from cnn_mr.graph.ops.pool import PoolForward
from cnn_mr.graph.ops.recurrent import RecurrenceBackward, RecurrenceForward


def fuse(calls: Sequence[Call]) -> list[Call]:
    recurrences = [number for number, call in enumerate(calls) if isinstance(call, RecurrenceBackward)]
    groups: list[list[Call]] = []
    # A recurrence fills little of a GPU, so the weight gradients before it are computed beside it.
    has_gradient = False
    for number, call in enumerate(calls):
        overlaps = has_gradient and bool(recurrences) and number <= recurrences[-1]
        if groups and not (call.on_host or groups[-1][-1].on_host) and (overlaps or _continues(groups[-1][-1], call)):
            groups[-1].append(call)
        else:
            groups.append([call])
        has_gradient |= isinstance(call, ConvGradient)
    return [Fused(tuple(group)) if group[1:] else group[0] for group in groups]


def _continues(earlier: Call, call: Call) -> bool:
    """Whether `call` can work on the output of the one before it while that is being computed."""
    match call:
        case ActivationForward(x=given) | ActivationBackward(dy=given) | PoolForward(x=given):
            return given in earlier.outputs()
        case RecurrenceForward(x=given):
            return given in earlier.outputs()
        case ConvForward(x=given):
            return isinstance(earlier, RecurrenceForward) and given == earlier.y
    return False
