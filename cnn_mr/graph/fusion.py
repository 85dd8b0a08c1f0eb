"""Groups the calls that a back end may run as one kernel."""

from collections.abc import Sequence

from cnn_mr.graph.calls import Call, Fused
from cnn_mr.graph.ops.activation import ActivationBackward, ActivationForward


def fuse(calls: Sequence[Call]) -> list[Call]:
    groups: list[list[Call]] = []
    for call in calls:
        if groups and not groups[-1][-1].on_host and _continues(groups[-1][-1], call):
            groups[-1].append(call)
        else:
            groups.append([call])
    return [Fused(tuple(group)) if group[1:] else group[0] for group in groups]


def _continues(earlier: Call, call: Call) -> bool:
    """Whether `call` can work on the output of the one before it while that is being computed."""
    match call:
        case ActivationForward(x=given) | ActivationBackward(dy=given):
            return given in earlier.outputs()
    return False
