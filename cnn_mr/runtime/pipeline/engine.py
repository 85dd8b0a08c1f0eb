"""Runs the stages side by side, each on its own thread and back end."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.backend import Backend
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Vector
from cnn_mr.runtime.activity import Activity, Stopwatch, activity_of
from cnn_mr.runtime.engine import Load, Result
from cnn_mr.runtime.pipeline.queues import Channel, CircularQueue, Closed
from cnn_mr.runtime.pipeline.schedule import CONTINUOUS, Schedule
from cnn_mr.runtime.pipeline.stage import Link, Orders, Stage
from cnn_mr.runtime.pipeline.stage_plan import StagePlan
from cnn_mr.runtime.update import Update
from cnn_mr.runtime.user_code import Sources

FORWARD_CAPACITY = 4


class Layout(NamedTuple):
    """`cuts` number the nodes that begin the second and later stages."""

    cuts: Sequence[int]
    micro_batches: int = 1
    schedule: Schedule = CONTINUOUS


class Pipelined:
    """A stage's back end holds its own nodes' weights, and no others."""

    def __init__(self, backend: Backend, plan: Plan, layout: Layout, code: Sources) -> None:
        self._plan, self._layout, self._code = plan, layout, code
        self._ranges = [range(*ends) for ends in pairwise([0, *layout.cuts, len(plan.graph.nodes)])]
        self._backends = [backend, *map(backend.for_stage, range(1, len(self._ranges)))]
        self._parts = [
            (stage_backend, StagePlan(plan, nodes))
            for stage_backend, nodes in zip(self._backends, self._ranges, strict=True)
        ]
        self.activity: Activity | None = None

    def write(self, vector: Vector, values: NDArray[Any]) -> None:
        for backend, stage in self._parts:
            if vector not in stage.spans:
                backend.write(vector, values)
            elif (part := stage.part_of(vector)).size:
                backend.write(part, values[stage.spans[vector]])

    def read(self, vector: Vector) -> NDArray[Any]:
        if vector == self._plan.moments:  # Each stage leaves the others' at zero.
            return np.asarray(sum(backend.read(vector) for backend in self._backends))
        return np.concatenate(
            [backend.read(stage.part_of(vector)) for backend, stage in self._parts if stage.weights.size]
        )

    def run(self, goal: Goal, loads: Iterable[Load], update: Update | None = None) -> Iterator[Result]:
        # Without updates there is no reason to divide a batch or to drain, and the results stay the unpipelined ones.
        _, parts, schedule = self._layout if goal is Goal.TRAIN else Layout(())
        plan, results, waiting = self._plan.divided(parts), Channel[Result](), 0
        lowered = plan.lowered(goal, mean=goal is Goal.TRAIN and parts == 1)
        orders = Orders(goal, lowered, len(self._ranges), schedule, parts, update, self._code, results)
        stages = [
            Stage(n, backend, StagePlan(plan, self._ranges[n]), orders) for n, backend in enumerate(self._backends)
        ]
        with self._at_work(stages, [results, *(stage.loads for stage in stages), *_connect(stages)]):
            for load in loads:
                for stage in stages:
                    stage.loads.put(load)
                # With a block ahead for each stage, they do not drain between blocks, even of a single batch.
                if waiting == len(stages):
                    yield results.get()
                else:
                    waiting += 1
            for stage in stages:
                stage.loads.put(None)
            for _ in range(waiting):
                yield results.get()

    @contextmanager
    def _at_work(self, stages: Sequence[Stage], queues: Sequence[Channel[Any] | CircularQueue]) -> Iterator[None]:
        """The first error, be it a stage's or the caller's, stops all of them and is raised."""
        failures: list[BaseException] = []

        def fail(error: BaseException) -> None:
            failures.append(error)
            for queue in queues:
                queue.close()

        def work(stage: Stage, stopwatch: Stopwatch) -> None:
            try:
                stage.work(stopwatch)
            except BaseException as error:
                fail(error)

        stopwatches = [Stopwatch(stage.backend, number) for number, stage in enumerate(stages)]
        # As daemons, they do not keep a program from ending that has abandoned its results.
        pairs = zip(stages, stopwatches, strict=True)
        threads = [threading.Thread(target=work, args=pair, daemon=True) for pair in pairs]
        try:
            for thread in threads:
                thread.start()
            with suppress(Closed):
                yield
            for thread in threads:
                thread.join()
        except BaseException as error:
            fail(error)
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
            raise
        if failures:
            raise failures[0]
        self.activity = activity_of(stopwatches)


def _connect(stages: Sequence[Stage]) -> list[CircularQueue]:
    """A queue has room for all that its earlier stage holds, so two neighbours never both wait to send."""
    queues = []
    for earlier, later in pairwise(stages):
        slot = earlier.slots[0]
        assert slot.y
        capacity = len(earlier.slots) if slot.dy else FORWARD_CAPACITY
        outputs = CircularQueue(earlier.backend, later.backend, "output", slot.y, capacity)
        gradients = CircularQueue(later.backend, earlier.backend, "gradient", slot.dy, capacity) if slot.dy else None
        earlier.after = later.before = Link(outputs, gradients)
        queues += [outputs, gradients] if gradients else [outputs]
    return queues
