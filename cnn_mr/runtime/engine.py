"""What carries a plan out, block after block: one back end, or a pipeline of several."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.backend import Backend, Replay
from cnn_mr.datasets.stream import Block
from cnn_mr.graph.calls import Call
from cnn_mr.graph.graph import Values
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Vector
from cnn_mr.runtime.activity import Activity
from cnn_mr.runtime.host_calls import bind
from cnn_mr.runtime.update import Update
from cnn_mr.runtime.user_code import Sources


class Load(NamedTuple):
    """In training, `schedule` has the optimiser's numbers for each of the block's batches."""

    block: Block
    schedule: NDArray[np.float64] | None = None


class Result(NamedTuple):
    """For each of the block's samples. There are `scores` only if the goal stores them.

    A network with several steps has [sample][class][step] scores, and perhaps [sample][step] losses.
    For masks, the scores are each pixel's class, as [sample][row][column].
    """

    block: Block
    losses: NDArray[np.float32]
    scores: NDArray[Any] | None

    @classmethod
    def requested(cls, backend: Backend, plan: Plan, goal: Goal, block: Block) -> Callable[[], "Result"]:
        """Of the work that the back end has been given so far. The function waits for it."""
        count = len(block.labels)
        losses, scores = backend.request(plan.losses), backend.request(plan.scores) if goal.stores_scores else None
        return lambda: cls(
            block,
            losses().reshape(plan.batch * plan.steps, -1)[:count],
            scores().reshape(-1, *plan.stored.shape)[:count] if scores else None,
        )


class Engine(Protocol):
    """Its vectors are those of the whole network's plan. `activity` is what its stages did in the last run."""

    activity: Activity | None

    def write(self, vector: Vector, values: NDArray[Any]) -> None: ...

    def read(self, vector: Vector) -> NDArray[Any]: ...

    def run(self, goal: Goal, loads: Iterable[Load], update: Update | None = None) -> Iterator[Result]: ...


class Serial:
    """All nodes on one back end, one batch after another. A GPU takes each batch in `parts`."""

    activity: Activity | None = None

    def __init__(self, backend: Backend, plan: Plan, parts: int, code: Sources) -> None:
        self._backend, self._plan, self._parts, self._code = backend, plan, parts, code
        self._replays: dict[tuple[Goal, tuple[Call, ...]], Replay] = {}

    def write(self, vector: Vector, values: NDArray[Any]) -> None:
        self._backend.write(vector, values)

    def read(self, vector: Vector) -> NDArray[Any]:
        return self._backend.read(vector)

    def run(self, goal: Goal, loads: Iterable[Load], update: Update | None = None) -> Iterator[Result]:
        """Each block is queued before the last one's result is awaited, so a GPU does not wait for the host."""
        plan, backend, results = self._plan, self._backend, []
        vectors = plan.weights, plan.gradient, plan.shares
        step, place = update.lower(plan.cursor, plan.steps, *vectors) if update else ([], None)
        key = goal, tuple(step)
        for block, schedule in loads:
            if key not in self._replays:
                self._replays[key] = bind(backend, plan.program(goal, step, backend.compiled), self._parts, self._code)
            upload(backend, plan, block)()
            write_samples(backend, plan, block)
            if place and schedule is not None:
                backend.write(place, schedule)
            self._replays[key](math.ceil(len(block.labels) / plan.batch))
            results.append(Result.requested(backend, plan, goal, block))
            if len(results) > 1:
                yield results.pop(0)()
        yield from (result() for result in results)


def write_for_one_batch(backend: Backend, plan: Plan, values: Values) -> None:
    """For calls that are bound without an engine: the network's values, and a cursor that points at a whole batch."""
    for vector, array in plan.graph.contents(values).items():
        backend.write(vector, array)
    backend.write(plan.cursor, np.array([0, plan.batch]))


def upload(backend: Backend, plan: Plan, block: Block) -> Callable[[], None]:
    return backend.stage(plan.pixels, block.key, block.images)


def write_samples(backend: Backend, plan: Plan, block: Block) -> None:
    """All but the images, and sets the cursor to the first batch."""
    backend.write(plan.order, block.order)
    backend.write(plan.labels, block.labels)
    backend.write(plan.augmentations, block.augmentations)
    backend.write(plan.cursor, np.array([0, len(block.labels)]))
