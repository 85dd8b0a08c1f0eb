"""One copy of a network on a back end: scores, gradients and training steps for blocks of samples."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.backend import Backend
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.source import Labels
from cnn_mr.datasets.stream import Block, block_samples
from cnn_mr.graph.graph import Graph, Values
from cnn_mr.graph.losses import Loss
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.runtime.activity import Activity
from cnn_mr.runtime.engine import Engine, Load, Result, Serial
from cnn_mr.runtime.pipeline.engine import Layout, Pipelined
from cnn_mr.runtime.update import Update
from cnn_mr.runtime.user_code import NO_CODE, Sources


class Tally(NamedTuple):
    """`loss` is a sum, less the loss's floor, so that a perfect answer scores zero whatever the label smoothing."""

    samples: int = 0
    loss: float = 0.0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.samples + other.samples, self.loss + other.loss)


class Executor:
    """Good for one call of `train`, `differentiate` or `measure`, and any number of `score`.

    It sends the same `Values` to the back end only once, so their arrays must not change between two calls of `score`.
    """

    def __init__(
        self,
        backend: Backend,
        graph: Graph,
        loss: Loss,
        inputs: Inputs,
        batch: int,
        samples: int,
        code: Sources = NO_CODE,
        layout: Layout | None = None,
        parts: int = 1,
    ) -> None:
        """`samples` is the most that one epoch will bring. No block may have more than `block_size`."""
        per_block = block_samples(max(graph.input_bytes, loss.stored(graph).bytes))
        self._plan = plan = Plan(graph, loss, batch, steps=max(1, min(per_block // batch, math.ceil(samples / batch))))
        self._engine: Engine = Pipelined(backend, plan, layout, code) if layout else Serial(backend, plan, parts, code)
        self._floor = loss.floor(graph.output.channels)
        self._scored: Values | None = None
        self._earlier_steps = 0
        self.batch, self.block_size = batch, batch * plan.steps
        normalisation = {} if graph.takes_features else {plan.scale: inputs.scale, plan.offset: inputs.offset}
        for vector, values in (normalisation | loss.constants()).items():
            self._engine.write(vector, values)

    def activity(self) -> Activity | None:
        return self._engine.activity

    def score(
        self, values: Values, blocks: Iterable[Block], labelled: bool = True
    ) -> Iterator[tuple[Labels, Array, Tally]]:
        """Each block's labels, the last node's outputs or each pixel's class, and if `labelled`, the loss."""
        if values is not self._scored:
            self._write(values)
            self._scored = values
        for result in self._engine.run(Goal.SCORE if labelled else Goal.PREDICT, map(Load, blocks)):
            assert result.scores is not None
            yield result.block.labels, result.scores, self._tally(result)

    def measure(self, values: Values, blocks: Iterable[Block]) -> int:
        """Pass the samples forward for their `moments` alone. Returns their number."""
        return self._run(Goal.MEASURE, values, map(Load, blocks)).samples

    def moments(self) -> Array:
        """The mean and the mean square of each channel that training normalises, in the batches so far."""
        if not self._plan.moments.size:
            return np.empty((0, 2))
        sums = self._engine.read(self._plan.moments).reshape(-1, 3)
        return np.asarray(sums[:, 1:] / sums[:, :1])

    def differentiate(self, values: Values, blocks: Iterable[Block]) -> tuple[Array, Tally]:
        """The gradient of the mean loss with respect to the weights."""
        tally = self._run(Goal.DIFFERENTIATE, values, map(Load, blocks))
        return self._engine.read(self._plan.gradient_sum) / tally.samples, tally

    def continue_squares(self, squares: Array, steps: int) -> None:
        """Have `train` go on from Adam's running mean of the squared gradient, as it was after so many `steps`."""
        self._engine.write(self._plan.squares, squares)
        self._earlier_steps = steps

    def squares(self) -> Array:
        """That mean, after `train`."""
        return self._engine.read(self._plan.squares)

    def train(
        self, values: Values, blocks: Iterable[Block], update: Update, factors: NDArray[np.float64]
    ) -> tuple[Array, Tally]:
        """Take one step for each of `factors`, which scale the learning rate. Returns the new weights."""

        def until_done(schedule: NDArray[np.float64]) -> Iterator[Load]:
            for whole in blocks:
                block = whole.head(len(schedule) * self.batch)
                steps, schedule = np.split(schedule, [math.ceil(len(block.labels) / self.batch)])
                if update.scale_short_batches and (short := len(block.labels) % self.batch):
                    steps.reshape(len(steps), -1)[-1, 0] *= short / self.batch
                yield Load(block, steps)
                if not len(schedule):
                    return

        if update.shares is not None:
            self._engine.write(self._plan.shares, update.shares)
        loads = until_done(update.optimizer.schedule(factors, self._earlier_steps))
        tally = self._run(Goal.TRAIN, values, loads, update)
        return self._engine.read(self._plan.weights), tally

    def _write(self, values: Values) -> None:
        self._scored = None
        for vector, array in self._plan.graph.contents(values).items():
            self._engine.write(vector, array)

    def _run(self, goal: Goal, values: Values, loads: Iterable[Load], update: Update | None = None) -> Tally:
        self._write(values)
        return functools.reduce(Tally.plus, map(self._tally, self._engine.run(goal, loads, update)), Tally())

    def _tally(self, result: Result) -> Tally:
        count, steps = result.losses.shape
        return Tally(count, float(np.cumsum(result.losses, dtype=np.float64)[-1]) / steps - count * self._floor)
