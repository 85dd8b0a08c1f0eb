"""A mapper trains on its shard and returns how far the weights moved back. The reducer takes the mean of that for a
gradient, and takes a Nesterov step (as in DiLoCo, Douillard et al. 2023)."""

import itertools
import math
from collections.abc import Iterator
from types import MappingProxyType
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cnn_mr.datasets.stream import Block
from cnn_mr.descriptions import Count, Description, Fraction, LearningRate, NonNegative, Positive, Whole, stored_as
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.plan import Goal
from cnn_mr.randomness import Draws, Purpose
from cnn_mr.runtime.executor import Tally
from cnn_mr.runtime.update import StepKernel, Update
from cnn_mr.training.methods.method import Assignment, Method, Settings
from cnn_mr.training.optimizers import InnerOptimizer
from cnn_mr.training.optimizers.adam import AdamW
from cnn_mr.training.optimizers.optimizer import Optimizer
from cnn_mr.training.optimizers.sgd import Sgd

# What `auto` means: (up to this many shards, outer momentum, epochs, warm-start steps). The more replicas, the less
# noise in their mean, which momentum makes use of, and the fewer steps each takes in an epoch.
# They were chosen on validation data.
_BY_SHARDS = [
    (1, 0.0, 1, 0),
    (2, 0.3, 1, 500),
    (4, 0.5, 1, 500),
    (8, 0.6, 1, 2000),
    (16, 0.7, 2, 2000),
    (math.inf, 0.8, 2, 2000),
]
# A few hundred images would otherwise get only a few dozen steps in a whole run.
LEAST_STEPS, MOST_EPOCHS = 100, 10
FINE_TUNING_SHARE = 0.25


class Outer(Description):
    learning_rate: LearningRate = 1.0
    momentum: Fraction | Literal["auto"] = "auto"


class LocalSgdSettings(Settings):
    """The `inner` optimiser's state starts at zero in every iteration."""

    inner: InnerOptimizer = AdamW()
    outer: Outer = Outer()
    epochs: Annotated[Count | Literal["auto"], stored_as("passes", "epochs")] = "auto"
    warm_start: Whole | Literal["auto"] = "auto"
    decay: Annotated[NonNegative, Field(le=1)] = 0.3
    base_batch: Count | None = None
    warm_up: Whole = 0
    first_layer: Annotated[NonNegative, Field(le=1)] = 1.0
    clip: Positive | None = None

    def resolved(self, shards: int, steps_an_epoch: int) -> Self:
        _, momentum, epochs, warm_start = next(row for row in _BY_SHARDS if shards <= row[0])
        epochs = max(epochs, min(MOST_EPOCHS, math.ceil(LEAST_STEPS / steps_an_epoch)))
        outer = self.outer.filled_in(momentum=momentum)
        return self.filled_in(epochs=epochs, warm_start=warm_start).changed(outer=outer)

    def for_nearly_right_weights(self) -> Self:
        """The learning rate starts low, and falls from the start."""
        inner = self.inner.changed(learning_rate=self.inner.learning_rate * FINE_TUNING_SHARE)
        return self.changed(inner=inner, warm_start=0, decay=1.0)

    def transferable(self) -> dict[str, Any]:
        return {
            name: self.fields()[name] for name in ("inner", "decay", "base_batch", "warm_up", "first_layer", "clip")
        }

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
            done, factors = 0, np.ones(int(self.warm_start))
        else:
            done = int(self.warm_start) + (iteration - 1) * steps
            factors = self.decayed((iteration - 1 + np.arange(steps) / steps) / iterations)
        ramp = np.minimum(1, (done + 1 + np.arange(len(factors))) / max(1, self.warm_up))
        return np.asarray(factors * ramp * (batch / (self.base_batch or batch)))

    def decayed(self, progress: NDArray[np.float64]) -> NDArray[np.float64]:
        """Flat, then falling linearly to zero over the last `decay` of the run."""
        return np.minimum(1.0, (1 - progress) / self.decay) if self.decay else np.ones_like(progress)


class LocalSgd(Method[LocalSgdSettings]):
    section, goal = "local_sgd", Goal.TRAIN
    learning_rate_key = "local_sgd.inner.learning_rate"
    default_stop = MappingProxyType({"iterations": 10, "patience": 10})

    def local_update(self, work: Assignment) -> tuple[Array, Tally]:
        settings, executor, values = self.settings, work.executor, work.values
        if work.remainder is not None:  # Or it would learn the same again, and send it twice.
            values = values._replace(weights=values.weights - work.remainder)
        steps = int(settings.epochs) * math.ceil(work.loader.shard.samples("train") / executor.batch)
        factors = settings.factors(work.iteration, work.iterations, steps, executor.batch)
        update = Update(settings.inner, settings.clip, settings.shares(work.graph))
        trained, tally = executor.train(values, work.batched(_endless_epochs(work)), update, factors)
        return values.weights - trained, tally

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


def _endless_epochs(work: Assignment) -> Iterator[Block]:
    for number in itertools.count():
        key = work.iteration, work.loader.shard.number, number
        order, others = (Draws(work.seed, purpose, *key) for purpose in (Purpose.LOCAL_STEPS, Purpose.AUGMENTATION))
        yield from work.loader.epoch(work.executor.block_size, work.augmentation, order, others)
