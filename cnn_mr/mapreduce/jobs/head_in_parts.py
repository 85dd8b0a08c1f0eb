"""Fits heads to more features than one task holds. In a round, one job finds a target and another steps towards it."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.stream import Block
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.jobs.base import MapReduceJob, Output, Shuffled
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, by_model, shards_of
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.shuffle import Key
from cnn_mr.mapreduce.work import INTERPRETER_MB, MB, Needs, Work
from cnn_mr.runtime.executor import Tally
from cnn_mr.storage import Location
from cnn_mr.storage.arrays import AnyArray
from cnn_mr.training import head, head_in_parts
from cnn_mr.training.contribution import in_shard_order
from cnn_mr.training.head_in_parts import LEAST_GAIN, MOST_ROUNDS, STEPS, Evaluations, Part, Solution
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)


class Stretch(NamedTuple):
    """Of a shard's training samples."""

    shard: ShardAddress
    start: int
    stop: int


class PartAddress(NamedTuple):
    """One of the `parts` of `total` samples, for the job's model of that number."""

    stretches: Sequence[Stretch]
    model: int
    number: int
    parts: int
    total: int

    def loaded(self, model: TrainingModel) -> Part:
        assert model.frozen_cut
        model, blocks = model.half(model.frozen_cut, 1), list[Block]()
        size = model.executor(sum(stop - start for _, start, stop in self.stretches)).block_size
        for address, start, stop in self.stretches:
            with address.opened() as shard:
                blocks += head.held(model, head_in_parts.stretch_of(model, shard, start, stop, size))
        return Part(model, blocks, self.number, self.parts, self.total)


class Position(NamedTuple):
    """Weights, with the whole objective and its gradient there."""

    weights: AnyArray
    objective: float
    gradient: AnyArray
    tally: Tally


class Search(NamedTuple):
    """How far one head has come, by its number of `parts`. The `strength` is that of its penalty."""

    parts: int
    strength: float = 0.0
    at: Position | None = None
    target: AnyArray | None = None
    rounds: int = 0
    is_over: bool = False

    def after(self, best: Position) -> "Search":
        """It stays where it is, unless the best step has lowered the objective."""
        if not self.at:
            return self._replace(at=best, is_over=not math.isfinite(best.objective))
        gain, rounds = self.at.objective - best.objective, self.rounds + 1
        goes_on = gain > LEAST_GAIN * abs(self.at.objective) and rounds < MOST_ROUNDS
        return self._replace(at=best if gain > 0 else self.at, rounds=rounds, is_over=not goes_on)

    def candidates(self) -> list[Array]:
        return head_in_parts.candidates(np.asarray(self.at.weights) if self.at else None, np.asarray(self.target))


class HeadTargetJob(MapReduceJob[list[Search], PartAddress, Solution, Search]):
    def map(self, address: PartAddress) -> Iterator[tuple[Key, Solution]]:
        part, search = address.loaded(self.model(address.model)), self.given[address.model]
        if at := search.at:
            yield _key(address), part.next_solution(search.strength, np.asarray(at.weights), np.asarray(at.gradient))
        else:
            yield _key(address), part.first_solution()

    def reduce(self, key: Key, solutions: Iterator[Solution]) -> Search:
        search = self.given[key.model]
        weights, strength = head_in_parts.mean_solution(in_shard_order(solutions, range(search.parts)))
        return search._replace(strength=strength, target=self.kept("target", weights))


class HeadStepJob(MapReduceJob[list[Search], PartAddress, Evaluations, Position]):
    def map(self, address: PartAddress) -> Iterator[tuple[Key, Evaluations]]:
        part, search = address.loaded(self.model(address.model)), self.given[address.model]
        yield _key(address), part.evaluations(search.strength, search.candidates())

    def reduce(self, key: Key, parts: Iterator[Evaluations]) -> Position:
        search = self.given[key.model]
        number, (objective, gradient, tally) = head_in_parts.best_candidate(in_shard_order(parts, range(search.parts)))
        weights = self.kept("weights", search.candidates()[number])
        return Position(weights, objective, self.kept("gradient", gradient), tally)


def _key(address: PartAddress) -> Key:
    return Key(address.model, partition=address.model)


def fit_in_parts(runner: Runner, trials: Sequence[Trial], folder: Location) -> list[tuple[AnyArray, Tally]]:
    """The trials share their jobs, and each leaves them when its own rounds are over."""
    parts = [_parts_of(runner, trial, number) for number, trial in enumerate(trials)]
    models = [ShippedModel.of(trial.model, runner.depot) for trial in trials]
    searches, unfinished = [Search(len(own)) for own in parts], list(range(len(trials)))
    record_mb = math.ceil(4 * len(STEPS) * max(trial.model.graph.weights.size for trial in trials) / MB)
    needs = needs_to_fit(trials)._replace(record_mb=record_mb, reducer_mb=INTERPRETER_MB + 6 * record_mb)

    def run(job: type[MapReduceJob[list[Search], PartAddress, Shuffled, Output]]) -> Iterator[tuple[int, Output]]:
        inputs = [part for number in unfinished for part in parts[number]]
        work = Work(job, searches, inputs, len(inputs), needs._replace(reducers=len(unfinished)), models, folder)
        [outputs] = by_model(runner.run(work), [len(unfinished)])
        return zip(unfinished, outputs, strict=True)

    for samples, count in dict.fromkeys((own[0].total, len(own)) for own in parts):
        log.info("Fitting the head to the features of %s samples, in %s parts.", f"{samples:,}", f"{count:,}")
    while unfinished:
        for number, search in run(HeadTargetJob):
            searches[number] = search
        for number, position in run(HeadStepJob):
            searches[number] = searches[number].after(position)
        unfinished = [number for number in unfinished if not searches[number].is_over]
    return [(search.at.weights, search.at.tally) for search in searches if search.at]


def parts_needed(trial: Trial) -> int:
    return math.ceil(trial.dataset.manifest.samples("train") / head.most_samples(trial.model))


def needs_to_fit(trials: Sequence[Trial]) -> Needs:
    """A task holds its features, and L-BFGS's history twice over."""
    each = []
    for model, features in trials:
        samples, needs = min(head.most_samples(model), features.manifest.samples("train")), Needs.to_run(model)
        held = 4 * samples * head.feature_shape(model).size + 400 * model.graph.weights.size
        each.append(needs._replace(mapper_mb=needs.mapper_mb + held // MB))
    return Needs.of_all(each)


def _parts_of(runner: Runner, trial: Trial, model: int) -> list[PartAddress]:
    """Of even sizes. Samples are shuffled among and within the shards, so each stands for all."""
    shards, count, parts = shards_of(runner.stage(trial.dataset)), parts_needed(trial), []
    bounds = list(accumulate((shard.entry.samples.get("train", 0) for shard in shards), initial=0))
    for number in range(count):
        start, stop = bounds[-1] * number // count, bounds[-1] * (number + 1) // count
        stretches = [
            Stretch(shard, max(start, first) - first, min(stop, last) - first)
            for shard, (first, last) in zip(shards, pairwise(bounds), strict=True)
            if max(start, first) < min(stop, last)
        ]
        parts.append(PartAddress(stretches, model, number, count, bounds[-1]))
    return parts
