"""Fits a head to more features than one task holds, by DANE (Shamir, Srebro and Zhang 2014) with a line search.

Each part of the samples gets a head of its own, and these are averaged. In each round after that, every part minimises
its own objective, tilted so as to have the gradient of the whole one. The best step towards their mean is taken.
"""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.shard import Shard
from cnn_mr.datasets.stream import Block
from cnn_mr.graph.ops.op import Array
from cnn_mr.runtime.executor import Tally
from cnn_mr.training import head, kept_classes
from cnn_mr.training.head import Evaluation, Objective
from cnn_mr.training.recipe import TrainingModel

ROUND_EVALUATIONS = 60
# Parts overshoot, the more so the fewer samples they have of each class.
STEPS = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 32)
# A part's penalty on moving, in features' variances. Little else holds back the weights of a class that it lacks.
DAMPING = 0.01
# Rounds end with one that lowers the objective by less than this share.
LEAST_GAIN, MOST_ROUNDS = 0.01, 5


class Solution(NamedTuple):
    """A part's weights, and the strength of its penalty. It counts for so many `samples`."""

    shard: int
    samples: int
    weights: Array
    strength: float


class Evaluations(NamedTuple):
    """A part's, at each of the `candidates`. It counts for so many `samples`."""

    shard: int
    samples: int
    each: Sequence[Evaluation]


@dataclass(frozen=True)
class Part:
    """One of the `parts` of `total` samples, in memory. The `model` is only a head."""

    model: TrainingModel
    blocks: list[Block]
    number: int
    parts: int
    total: int

    def first_solution(self) -> Solution:
        """With the light penalty that suits all the samples, since averaging takes out noise but not bias."""
        strength = head.penalty_strength(self.model, self._samples, self.blocks)
        weights = head.minimised(self._objective(strength), head.first_weights(self.model), head.EVALUATIONS)
        return Solution(self.number, self._weight, weights, strength)

    def next_solution(self, strength: float, start: Array, gradient: Array) -> Solution:
        """`gradient` is that of the whole objective at the `start`."""
        own, damping = self._objective(strength), DAMPING * head.variance_of(self.blocks) / self._samples
        tilt = gradient - own(start).gradient

        def tilted(weights: Array) -> Evaluation:
            found, move = own(weights), weights.astype(np.float64) - start
            rise = float(np.cumsum((tilt + damping / 2 * move) * move)[-1])
            return Evaluation(found.value + rise, found.gradient + tilt + damping * move, found.tally)

        return Solution(self.number, self._weight, head.minimised(tilted, start, ROUND_EVALUATIONS), strength)

    def evaluations(self, strength: float, candidates: Iterable[Array]) -> Evaluations:
        """The tallies leave out what is rehearsed."""
        objective, each = self._objective(strength), []
        for weights in candidates:
            value, gradient, tally = objective(weights)
            if self._rehearsed:
                _, tally = head.evaluated(self.model, self._samples, weights, self.blocks)
            each.append(Evaluation(value, gradient.astype(np.float32), tally))
        return Evaluations(self.number, self._weight, each)

    def _objective(self, strength: float) -> Objective:
        return head.penalised(self.model, self._samples, [*self.blocks, *self._rehearsed], strength / self.total)

    @cached_property
    def _rehearsed(self) -> list[Block]:
        """Its share of them."""
        blocks = kept_classes.rehearsed(self.model, self.model.executor(self._samples).block_size)
        shares = (block.only(block.order % self.parts == self.number) for block in blocks)
        return [block for block in shares if len(block.labels)]

    @property
    def _samples(self) -> int:
        return sum(len(block.labels) for block in self.blocks)

    @property
    def _weight(self) -> int:
        return self._samples + sum(len(block.labels) for block in self._rehearsed)


def stretch_of(model: TrainingModel, features: Shard, start: int, stop: int, size: int) -> Iterator[Block]:
    """These training samples, in blocks of at most `size`."""
    for number, block in enumerate(model.loader(features).in_order("train", size)):
        if start - size < (first := number * size) < stop:
            yield block.only(slice(max(0, start - first), stop - first))


def mean_solution(solutions: Iterable[Solution]) -> tuple[Array, float]:
    """The mean weights, and the median strength."""
    weights, samples, strengths = np.zeros(()), 0, []
    for solution in solutions:
        weights = weights + np.multiply(solution.weights, solution.samples, dtype=np.float64)
        samples += solution.samples
        strengths.append(solution.strength)
    return (weights / samples).astype(np.float32), statistics.median_low(strengths)


def candidates(start: Array | None, target: Array) -> list[Array]:
    return [target] if start is None else [start + np.float32(step) * (target - start) for step in STEPS]


def best_candidate(parts: Iterable[Evaluations]) -> tuple[int, Evaluation]:
    """Its number, and the whole objective there."""
    sums, samples = dict[int, Evaluation](), 0
    for part in parts:
        for number, (value, gradient, tally) in enumerate(part.each):
            before = sums.get(number, Evaluation(0.0, np.zeros(()), Tally()))
            gradient = before.gradient + np.multiply(gradient, part.samples, dtype=np.float64)
            sums[number] = Evaluation(before.value + value * part.samples, gradient, before.tally.plus(tally))
        samples += part.samples
    best = min(sums, key=lambda number: sums[number].value if math.isfinite(sums[number].value) else math.inf)
    value, gradient, tally = sums[best]
    return best, Evaluation(value / samples, (gradient / samples).astype(np.float32), tally)
