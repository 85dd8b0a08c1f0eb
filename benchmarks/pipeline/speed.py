"""One mapper's speed on images in memory. The ways of running alternate."""

import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.networks import Case
from benchmarks.pipeline.simulation import seconds_a_batch
from cnn_mr.backends.native import NativeBackend
from cnn_mr.datasets.augmentation import unaugmented
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.stream import Block
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Shape
from cnn_mr.runtime.executor import Executor
from cnn_mr.runtime.pipeline import costs
from cnn_mr.runtime.pipeline.allocation import units
from cnn_mr.runtime.pipeline.engine import Layout
from cnn_mr.runtime.pipeline.schedule import INTERMITTENT, Schedule
from cnn_mr.runtime.pipeline.settings import Pipeline
from cnn_mr.runtime.update import Update
from cnn_mr.runtime.user_code import NO_CODE
from cnn_mr.tasks.classification import Classification
from cnn_mr.training.recipe_file import parse_recipe

GPIPE = Schedule(drains=True, alternates=False)
ROUNDS, SECONDS = 9, 1.0

Work = Callable[[Executor, list[Block]], None]


class Way(NamedTuple):
    """`mappers` that share nothing show the most that the machine's cores give together."""

    threads: int = 1
    layout: Layout | None = None
    mappers: int = 1


PEERS = {"2 threads": Way(threads=2), "2 separate mappers": Way(mappers=2)}


class Figures(NamedTuple):
    """Each round's speed against one core's in that round, and the stages' mean busy share."""

    speed_ups: list[float]
    busy: float


class Subject:
    def __init__(self, case: Case, data: Path) -> None:
        images, labels = case.samples(data)
        self._images = images.reshape(*images.shape[:3], -1).transpose(0, 3, 1, 2).copy()
        self._labels = labels.astype(np.int32)
        mean, deviation = (statistic(self._images[:1000], axis=(0, 2, 3)).tolist() for statistic in (np.mean, np.std))
        self._inputs = Inputs(shape=Shape(*case.shape), mean=mean, deviation=deviation, classes=tuple("0123456789"))
        self._recipe = parse_recipe({"layers": case.layers}, case.name)
        self._graph = self._recipe.graph(Classification(self._inputs))
        self._values = self._graph.initial_values(0)

    def training(self) -> dict[str, Figures]:
        layout = self._layout(Goal.TRAIN)
        halves = layout._replace(micro_batches=2)
        ways = {
            "continuous": Way(1, layout),
            "continuous, 2 micro-batches": Way(1, halves),
            "intermittent, 2 micro-batches": Way(1, halves._replace(schedule=INTERMITTENT)),
            "GPipe, 2 micro-batches": Way(1, halves._replace(schedule=GPIPE)),
        }
        return self._compare(ways | PEERS, self._train)

    def forward(self) -> dict[str, Figures]:
        return self._compare({"2 stages": Way(1, self._layout(Goal.PREDICT))} | PEERS, self._predict)

    def forward_bound(self) -> float:
        """The whole network's time over the slower stage's, on one core."""
        seconds, [cut] = self._timed(self._recipe.batch, Goal.PREDICT).forward, self._cuts(self._layout(Goal.PREDICT))
        return sum(seconds) / max(sum(seconds[:cut]), sum(seconds[cut:]))

    def simulated(self, stages: int) -> float | None:
        """Continuous training's speed against one core's. There is none if the network has too few layers."""
        if stages > len(units(self._graph)):
            return None
        layout = self._layout(Goal.TRAIN, stages)
        whole = part = self._timed(self._recipe.batch, Goal.TRAIN)
        if layout.micro_batches > 1:
            part = self._timed(self._recipe.batch // layout.micro_batches, Goal.TRAIN)
        seconds = seconds_a_batch(part, self._cuts(layout), layout.micro_batches, layout.schedule)
        return float(np.sum(whole[:3])) / seconds

    def _layout(self, goal: Goal, stages: int = 2) -> Layout:
        """What `--stages` chooses."""
        plan = Plan(self._graph, self._recipe.loss, self._recipe.batch, steps=1)
        layout = Pipeline(stages=stages).resolved(plan, goal).layout(self._graph)
        assert layout
        return layout

    def _cuts(self, layout: Layout) -> list[int]:
        return [number for number, unit in enumerate(units(self._graph)) if unit.start in layout.cuts]

    def _timed(self, batch: int, goal: Goal) -> costs.Costs:
        plan = Plan(self._graph, self._recipe.loss, batch, steps=1)
        return costs.timed(NativeBackend(), plan, goal, self._recipe.local_sgd.inner, NO_CODE)

    def _compare(self, ways: Mapping[str, Way], work: Work) -> dict[str, Figures]:
        """Each way runs between two runs on one core, since the machine's speed drifts."""
        batch = self._recipe.batch
        samples = max(40, round(16 * SECONDS / self._seconds(Way(), work, 16 * batch)[0])) * batch
        speed_ups, busy = ({name: list[float]() for name in ways} for _ in range(2))
        before, _ = self._seconds(Way(), work, samples)
        for _ in range(ROUNDS):
            timings = {name: self._seconds(way, work, samples) for name, way in ways.items()}
            after, _ = self._seconds(Way(), work, samples)
            for name, (seconds, share) in timings.items():
                speed_ups[name].append((before + after) / 2 / seconds)
                busy[name].append(share)
            before = after
        return {name: Figures(speed_ups[name], statistics.median(busy[name])) for name in ways}

    def _seconds(self, way: Way, work: Work, samples: int) -> tuple[float, float]:
        """For one mapper's `samples`, and the stages' mean busy share."""
        settings = self._graph, self._recipe.loss, self._inputs, self._recipe.batch, samples
        executors = [Executor(NativeBackend(way.threads), *settings, layout=way.layout) for _ in range(way.mappers)]
        chosen, size = np.arange(samples) % len(self._labels), executors[0].block_size
        blocks = [self._block(chosen[at : at + size]) for at in range(0, samples, size)]
        started = time.perf_counter()
        with ThreadPoolExecutor(way.mappers) as pool:
            list(pool.map(work, executors, repeat(blocks)))
        seconds, activity = time.perf_counter() - started, executors[0].activity()
        return seconds / way.mappers, statistics.mean(activity.busy) if activity else 1

    def _block(self, chosen: NDArray[np.intp]) -> Block:
        images = self._images[chosen]
        return Block(None, lambda: images, np.arange(len(chosen)), self._labels[chosen], unaugmented(len(chosen)))

    def _train(self, executor: Executor, blocks: list[Block]) -> None:
        steps = sum(len(block.labels) for block in blocks) // executor.batch
        executor.train(self._values, blocks, Update(self._recipe.local_sgd.inner), np.ones(steps))

    def _predict(self, executor: Executor, blocks: list[Block]) -> None:
        for _ in executor.score(self._values, blocks, labelled=False):
            pass
