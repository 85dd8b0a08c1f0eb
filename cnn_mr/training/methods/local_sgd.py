"""A mapper trains on its shard and returns how far the weights moved back. The reducer takes the mean of that for a
gradient, and takes a Nesterov step (as in DiLoCo, Douillard et al. 2023)."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cnn_mr.datasets.stream import Block
from cnn_mr.descriptions import Count, Description, Fraction, NonNegative, Positive, Whole
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.plan import Goal
from cnn_mr.randomness import Draws, Purpose
from cnn_mr.runtime.update import StepKernel, Update
from cnn_mr.training.methods.method import Assignment, LocalUpdate, Method
from cnn_mr.training.optimizers import InnerOptimizer
from cnn_mr.training.optimizers.adam import Adam, AdamW
from cnn_mr.training.optimizers.optimizer import Optimizer
from cnn_mr.training.optimizers.sgd import Sgd


class Outer(Description):
    learning_rate: Positive = 1.0
    momentum: Fraction | Literal["auto"] = "auto"


class Stretch(NamedTuple):
    """The samples from `start` up to `stop` in the shuffle of a shard's `epoch`, which counts from 0."""

    epoch: int
    start: int
    stop: int


class LocalSgdSettings(Description):
    """The `inner` optimiser's state starts at zero in every iteration, unless Adam is to `carry_squares`.

    Without them, its first steps move every weight by the whole learning rate, however small the gradient. A replica
    with a small shard takes no other steps.
    """

    inner: InnerOptimizer = AdamW()
    outer: Outer = Outer()
    epochs: Annotated[Positive, Field(ge=0.001, lt=2**31)] | Count | Literal["auto"] = "auto"
    warm_start: Whole | Literal["auto"] = "auto"
    decay: Annotated[NonNegative, Field(le=1)] = 0.3
    base_batch: Count | None = None
    warm_up: Whole = 0
    first_layer: Annotated[NonNegative, Field(le=1)] = 1.0
    clip: Positive | None = None
    scale_short_batches: bool | Literal["auto"] = "auto"
    carry_squares: bool = False

    def stretches(self, iteration: int, samples: int) -> Iterator[Stretch]:
        """What an iteration takes of a shard's endless epochs. It goes on where the one before it ended."""
        length = max(1, float(self.epochs) * samples)
        start, stop = round((iteration - 1) * length), round(iteration * length)
        for epoch in range(start // samples, math.ceil(stop / samples)):
            yield Stretch(epoch, max(0, start - epoch * samples), min(samples, stop - epoch * samples))

    def shares(self, graph: Graph) -> NDArray[np.float32] | None:
        """Each weight's share of the learning rate. It rises evenly from `first_layer` to 1, layer by layer."""
        if self.first_layer == 1:
            return None
        sizes = [node.size for node in graph.nodes if graph.trains(node)]
        to_the_last = np.arange(len(sizes))[::-1] / max(1, len(sizes) - 1)
        return np.repeat((1 - (1 - self.first_layer) * to_the_last).astype(np.float32), sizes)

    def factors(self, iteration: int, iterations: int, steps: int, batch: int) -> NDArray[np.float64]:
        """What the inner learning rate is multiplied by at each step. An iteration has `steps`, unless it is number 0.

        The learning rate grows in proportion to the batch, and is reached gradually (Goyal et al. 2017).
        """
        if iteration == 0:
            factors = np.ones(int(self.warm_start))
        else:
            factors = self.decayed((iteration - 1 + np.arange(steps) / steps) / iterations)
        ramp = np.minimum(1, (self.steps_before(iteration, steps) + 1 + np.arange(len(factors))) / max(1, self.warm_up))
        return np.asarray(factors * ramp * (batch / (self.base_batch or batch)))

    def steps_before(self, iteration: int, steps: int) -> int:
        return int(self.warm_start) + (iteration - 1) * steps if iteration else 0

    def decayed(self, progress: NDArray[np.float64]) -> NDArray[np.float64]:
        """Flat, then falling linearly to zero over the last `decay` of the run."""
        return np.minimum(1.0, (1 - progress) / self.decay) if self.decay else np.ones_like(progress)


class LocalSgd(Method[LocalSgdSettings]):
    section, goal = "local_sgd", Goal.TRAIN
    learning_rate_key = "local_sgd.inner.learning_rate"

    def local_update(self, work: Assignment) -> LocalUpdate:
        settings, executor, values = self.settings, work.executor, work.values
        if work.remainder is not None:  # Or it would learn the same again, and send it twice.
            values = values._replace(weights=values.weights - work.remainder)
        stretches = settings.stretches(work.iteration, work.epoch_samples)
        steps = sum(math.ceil((stop - start) / executor.batch) for _, start, stop in stretches)
        factors = settings.factors(work.iteration, work.iterations, steps, executor.batch)
        update = Update(
            settings.inner, settings.clip, settings.shares(work.graph), settings.scale_short_batches is True
        )
        # Squares travel without their bias, since shards need not agree on how many steps they have taken.
        adam, earlier = self._carrying_adam, settings.steps_before(work.iteration, steps)
        if adam and work.squares is not None:
            executor.continue_squares(np.asarray(work.squares) * adam.square_bias(earlier), earlier)
        trained, tally = executor.train(values, work.batched(self._blocks(work)), update, factors)
        squares = executor.squares() / adam.square_bias(earlier + len(factors)) if adam else None
        return LocalUpdate(values.weights - trained, tally, squares)

    @property
    def _carrying_adam(self) -> Adam | AdamW | None:
        inner = self.settings.inner
        return inner if self.settings.carry_squares and isinstance(inner, Adam | AdamW) else None

    def carries_squares(self) -> bool:
        return self._carrying_adam is not None

    def _blocks(self, work: Assignment) -> Iterator[Block]:
        samples = work.epoch_samples
        for epoch, start, stop in self.settings.stretches(work.iteration, samples):
            # With a whole number of epochs, these are the iteration and the epoch within it.
            group, number = divmod(epoch, math.ceil(float(self.settings.epochs)))
            yield from _epoch(work, group + 1, number, slice(start, stop) if stop - start < samples else None)

    def optimizer(self) -> Optimizer:
        outer = self.settings.outer
        return Sgd(learning_rate=outer.learning_rate, momentum=float(outer.momentum), nesterov=True)

    def inner_optimizer(self) -> StepKernel:
        return self.settings.inner

    def warm_start(self) -> "WarmStart | None":
        return WarmStart(self.settings) if self.settings.warm_start else None

    def averages_networks(self, shards: int) -> bool:
        return self.mappers(shards) > 1

    def explain_schedule(self, done: int, iterations: int) -> str:
        if not self.settings.decay:
            return super().explain_schedule(done, iterations)
        [factor] = self.settings.decayed(np.array([done / iterations]))
        return (
            f"The schedule is laid over the new length: the learning rate goes on at {factor:.0%} of its full value, "
            f"and falls to zero over the last {self.settings.decay:.0%} of the {iterations} iterations."
        )


class WarmStart(LocalSgd):
    """Replicas that start from random weights drift apart, and their average is worthless. So one goes ahead."""

    def optimizer(self) -> Optimizer:
        return Sgd(learning_rate=1.0, momentum=0.0)

    def mappers(self, shards: int) -> int:
        return 1

    def _blocks(self, work: Assignment) -> Iterator[Block]:
        for number in itertools.count():
            yield from _epoch(work, 0, number)


def _epoch(work: Assignment, group: int, number: int, part: slice | None = None) -> Iterator[Block]:
    key = group, work.loader.shard.number, number
    order = Draws(work.seed, Purpose.LOCAL_STEPS, *key)
    others = Draws(work.seed, Purpose.AUGMENTATION, *key, *([part.start] if part else []))
    return work.loader.epoch(work.executor.block_size, work.augmentation, order, others, part)
