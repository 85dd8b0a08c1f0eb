"""In inference, a depthwise convolution can compute the 1 × 1 convolution before it for itself.

The widest tensors of a mobile network then never go to memory. Rows that two items share are computed twice.
In a large picture, a second 1 × 1 convolution does the same, as in ConvNeXt's blocks.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cnn_mr.backends.native.channels_last.calls import Affine, Convolve, DepthwiseForward, Expand
from cnn_mr.backends.native.channels_last.sweep import Sweep
from cnn_mr.backends.native.channels_last.tiling import FETCH, POINTWISE
from cnn_mr.graph.calls import Call
from cnn_mr.graph.tensors import Tensor

# Of one sample. Fewer stay in the last cache, and two layers' weights would only compete for the second.
LEAST_VALUES_BETWEEN_POINTWISE = 2**21


def with_expansions_inside(calls: Sequence[Call], users: Counter[Tensor]) -> list[Call]:
    """`users` counts the calls that have each tensor, and is kept up to date."""
    result: list[Call] = []
    for call in calls:
        before = next((earlier for earlier in reversed(result) if isinstance(earlier, Sweep)), None)
        if before and isinstance(call, Sweep) and _can_take(call, before, users):
            expand, *others = before.calls
            steps, swapped = (Expand(**vars(expand)), *others, *call.calls), (True,) * len(before.calls) + call.swapped
            users[others[-1].outputs()[0]] -= 1
            result.remove(before)
            result.append(replace(call, calls=steps, swapped=swapped))
        else:
            result.append(call)
    return result


def _can_take(sweep: Sweep, before: Sweep, users: Counter[Tensor]) -> bool:
    match before.calls, sweep.calls[0]:
        case [Convolve(x, y=y) as expand, Affine(addend=None) as last], DepthwiseForward(wide) | Convolve(wide):
            is_pointwise = expand.window == POINTWISE and x.shape[1:] == y.shape[1:]
            readers = sum(wide in step.inputs() for step in sweep.calls)
            has_one_reader = (users[y], users[wide], readers) == (1, 2, 1)
            return wide == last.y and is_pointwise and has_one_reader and _pays(sweep, x.shape.channels)
    return False


def _pays(sweep: Sweep, channels: int) -> bool:
    """To compute its input from that many `channels`."""
    job, items, parts = sweep.tiling.job, sweep.tiling.items, sweep.tiling.near_parts
    if job.mixes:
        return job.window == POINTWISE and parts == 1 and job.far.size >= LEAST_VALUES_BETWEEN_POINTWISE
    rows = (items[:, 5] - items[:, 4]).sum() / parts / (job.batch * job.far.height)
    return bool((rows - 1) * channels < 2 * FETCH)
