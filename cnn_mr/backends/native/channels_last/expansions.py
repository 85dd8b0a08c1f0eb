"""In inference, a depthwise convolution can compute the 1 × 1 convolution before it for itself.

The widest tensors of a mobile network then never go to memory. Rows that two items share are computed twice.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cnn_mr.backends.native.channels_last.calls import Affine, Convolve, DepthwiseForward, Expand
from cnn_mr.backends.native.channels_last.sweep import Sweep
from cnn_mr.backends.native.channels_last.tiling import FETCH, POINTWISE
from cnn_mr.graph.calls import Call
from cnn_mr.graph.tensors import Tensor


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
        case [Convolve(x, y=y) as expand, Affine(addend=None) as last], DepthwiseForward(wide) if wide == last.y:
            job, items = sweep.tiling.job, sweep.tiling.items
            rows = (items[:, 5] - items[:, 4]).sum() / sweep.tiling.near_parts / (job.batch * job.far.height)
            is_pointwise = expand.window == POINTWISE and x.shape[1:] == y.shape[1:]
            readers = sum(wide in step.inputs() for step in sweep.calls)
            has_one_reader = (users[y], users[wide], readers) == (1, 2, 1)
            return is_pointwise and has_one_reader and (rows - 1) * x.shape.channels < 2 * FETCH
    return False
