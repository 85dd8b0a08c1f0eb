"""What one stage's thread does."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnn_mr.backends.backend import Backend
from cnn_mr.graph.calls import Average, NextBatch
from cnn_mr.graph.plan import Goal, Lowered
from cnn_mr.runtime.activity import Stopwatch
from cnn_mr.runtime.engine import Load, Result, upload, write_samples
from cnn_mr.runtime.host_calls import bind
from cnn_mr.runtime.pipeline.queues import Channel, CircularQueue
from cnn_mr.runtime.pipeline.schedule import Schedule
from cnn_mr.runtime.pipeline.stage_plan import StagePlan
from cnn_mr.runtime.update import Update
from cnn_mr.runtime.user_code import Sources


@dataclass(frozen=True)
class Orders:
    """What all stages are told alike. A batch is `micro_batches` of the `lowered` plan's."""

    goal: Goal
    lowered: Sequence[Lowered]
    stages: int
    schedule: Schedule
    micro_batches: int
    update: Update | None
    code: Sources
    results: Channel[Result]


class Link(NamedTuple):
    """Between two neighbours."""

    outputs: CircularQueue
    gradients: CircularQueue | None


class MicroBatch(NamedTuple):
    number: int
    load: Load
    begins_block: bool
    ends_block: bool
    ends_batch: bool


class Stage:
    """Everything is allocated and bound before the thread starts."""

    def __init__(self, number: int, backend: Backend, plan: StagePlan, orders: Orders) -> None:
        self.backend, self._plan, self._orders = backend, plan, orders
        self.loads = Channel[Load | None]()
        self.before: Link | None = None
        self.after: Link | None = None
        goal, schedule, parts = orders.goal, orders.schedule, orders.micro_batches
        depth = schedule.depth(number, orders.stages, parts) if goal.goes_backward else 1
        learns = goal is Goal.TRAIN and plan.weights.size > 0
        # Only here can an update come between a micro-batch's two passes.
        stash = learns and depth > 1 and not schedule.drains
        accumulate = goal is Goal.DIFFERENTIATE or parts > 1
        self.slots = plan.slots(orders.lowered, backend.compiled, depth, stash, accumulate)
        self._forward_calls = [bind(backend, slot.forward, 1, orders.code) for slot in self.slots]
        self._backward_calls = [
            bind(backend, slot.backward, 1, orders.code) for slot in self.slots if goal.goes_backward
        ]
        self._schedule = None
        if learns and orders.update:
            batch, steps = plan.whole.batch * parts, plan.whole.steps // parts
            vectors = plan.weights, plan.gradient, plan.part_of(plan.whole.shares)
            step, self._schedule = orders.update.lower(plan.step_cursor, steps, *vectors)
            mean = [Average(plan.step_cursor, plan.gradient_sum, plan.gradient, batch)] if parts > 1 else []
            self._update = backend.bind([*mean, *step, NextBatch(plan.step_cursor)])

    def work(self, stopwatch: Stopwatch) -> None:
        for direction, part in self._orders.schedule.order(self._micro_batches(), len(self.slots)):
            if direction == "forward":
                self._forward(part, stopwatch)
            elif self._orders.goal.goes_backward:
                self._backward(part, stopwatch)

    def _micro_batches(self) -> Iterator[MicroBatch]:
        numbers = itertools.count()
        while load := self.loads.get():
            count = math.ceil(len(load.block.labels) / self._plan.whole.batch)
            for at in range(1, count + 1):
                ends_batch = at == count or at % self._orders.micro_batches == 0
                yield MicroBatch(next(numbers), load, at == 1, at == count, ends_batch)

    def _forward(self, part: MicroBatch, stopwatch: Stopwatch) -> None:
        backend, plan, block, place = self.backend, self._plan, part.load.block, part.number % len(self.slots)
        slot = self.slots[place]
        if part.begins_block:
            if plan.is_first:
                upload(backend, plan.whole, block)()
            write_samples(backend, plan.whole, block)
        if self.before and slot.x:
            self.before.outputs.receive(slot.x)
        start = backend.mark()
        if slot.weights is not plan.weights:
            backend.copy(plan.weights, backend, slot.weights)
        self._forward_calls[place](1)
        stopwatch.add("forward", part.number, start)
        if self.after and slot.y:
            self.after.outputs.send(slot.y)
        elif part.ends_block:
            self._orders.results.put(Result.requested(backend, plan.whole, self._orders.goal, block)())

    def _backward(self, part: MicroBatch, stopwatch: Stopwatch) -> None:
        backend, plan, (block, schedule), place = self.backend, self._plan, part.load, part.number % len(self.slots)
        slot = self.slots[place]
        if part.begins_block:
            backend.write(plan.late_augmentations, block.augmentations)
            for cursor in (plan.late_cursor, plan.step_cursor):
                backend.write(cursor, np.array([0, len(block.labels)]))
            if self._schedule and schedule is not None:
                backend.write(self._schedule, schedule)
        if self.after and self.after.gradients and slot.dy:
            self.after.gradients.receive(slot.dy)
        start = backend.mark()
        self._backward_calls[place](1)
        stopwatch.add("backward", part.number, start)
        if self.before and self.before.gradients and slot.dx:
            self.before.gradients.send(slot.dx)
        if self._schedule and part.ends_batch:
            start = backend.mark()
            self._update(1)
            stopwatch.add("update", part.number, start)
