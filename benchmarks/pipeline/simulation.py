"""Plays a pipeline's own schedule through with measured costs, for more stages than there are cores."""

from collections import deque
from itertools import pairwise
from typing import NamedTuple

from cnn_mr.runtime.pipeline.costs import Costs
from cnn_mr.runtime.pipeline.schedule import Schedule

BATCHES = 100


class _MicroBatch(NamedTuple):
    number: int
    ends_batch: bool


def seconds_a_batch(costs: Costs, cuts: list[int], micro_batches: int, schedule: Schedule) -> float:
    """`costs` are for one micro-batch, and `cuts` number units. A stage pays for its crossings half in each pass."""
    ranges = list(pairwise([0, *cuts, len(costs.forward)]))
    tolls = [0, *(cost / 2 for cost in costs.crossing[:-1]), 0]
    items = [_MicroBatch(number, (number + 1) % micro_batches == 0) for number in range(BATCHES * micro_batches)]
    orders = [deque(schedule.order(items, schedule.depth(k, len(ranges), micro_batches))) for k in range(len(ranges))]
    clocks, sent = [0.0] * len(ranges), dict[tuple[int, str, int], float]()
    while any(orders):
        for stage, (order, (start, stop)) in enumerate(zip(orders, ranges, strict=True)):
            while order:
                direction, item = order[0]
                sender = stage - 1 if direction == "forward" else stage + 1
                arrived = sent.get((sender, direction, item.number)) if 0 <= sender < len(ranges) else 0
                if arrived is None:
                    break
                work = sum(getattr(costs, direction)[start:stop]) + tolls[start] + tolls[stop]
                clocks[stage] = sent[stage, direction, item.number] = max(clocks[stage], arrived) + work
                if direction == "backward" and item.ends_batch:
                    clocks[stage] += sum(costs.update[start:stop])
                order.popleft()
    return max(clocks) / BATCHES
