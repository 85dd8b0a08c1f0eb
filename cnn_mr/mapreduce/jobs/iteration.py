"""One iteration of each of several models: checkpoints in, new weights out."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

from cnn_mr.checkpoints import file
from cnn_mr.datasets.shard import Shard
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.jobs.base import Context, MapReduceJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, by_model, on_shards
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.shuffle import Key
from cnn_mr.mapreduce.work import Needs
from cnn_mr.models import inference
from cnn_mr.models.resources import gpu_bytes
from cnn_mr.runtime.activity import Activity
from cnn_mr.runtime.executor import Tally
from cnn_mr.storage import Local
from cnn_mr.storage.arrays import AnyArray
from cnn_mr.training.contribution import Contribution, in_shard_order
from cnn_mr.training.iteration import SLICES_IN_A_GROUP, Iteration
from cnn_mr.training.methods.method import Replica, Stored
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import model_of
from cnn_mr.training.statistics import Merged, Moments, measure, samples_to_measure

# In a key, in place of a slice of the weights. Those are numbered from 0, through one replica after another.
SUMMARY = -1


class Report(NamedTuple):
    """What a mapper tells the driver. `validation` is the score of the checkpoint that it started from."""

    tally: Tally
    shuffled_bytes: int
    began: float
    seconds: float
    validation: inference.Score | None
    remainder: AnyArray | None
    activity: Activity | None


class ShardSummary(NamedTuple):
    """`moments` were seen in training, and `measured` are those of the checkpoint that it started from."""

    shard: int
    report: Report
    moments: Moments
    measured: Moments | None


class Summary(NamedTuple):
    """Of a model's shards: their reports, the new statistics, and those that were measured for the old weights."""

    reports: list[Report]
    statistics: Array
    measured: Array | None


class NewSlice(NamedTuple):
    arrays: Replica
    loss: float
    seconds: float


class IterationJob(MapReduceJob[None, ShardAddress, Contribution | ShardSummary, NewSlice | Summary]):
    """There is no combiner, as it would add in no fixed order. With `--checkpoint`, mrjob's own runners can run it."""

    _iterations: Mapping[int, Iteration] = {}

    def map(self, address: ShardAddress) -> Iterator[tuple[Key, Contribution | ShardSummary]]:
        with address.opened() as shard:
            model, iteration, sent = self.model(address.model), self._iteration(address.model), 0
            began, started = time.time(), time.perf_counter()
            validation, measured = _validated(model, shard, iteration)
            contributions, tally, moments, remainder, activity = iteration.map(model, shard)
            seconds = time.perf_counter() - started

        for number, contribution in enumerate(contributions):
            for replica in iteration.method.receivers(shard.number, iteration.mappers):
                sent += sum(
                    array.nbytes for array in (*contribution.payload, contribution.squares) if array is not None
                )
                partition = address.model + iteration.partition(replica, number)
                yield Key(address.model, replica * len(iteration.slices) + number, partition), contribution
        kept = None if remainder is None else self.kept("remainder", remainder)
        report = Report(tally, sent, began, seconds, validation, kept, activity)
        yield Key(address.model, SUMMARY, address.model), ShardSummary(shard.number, report, moments, measured)

    def reduce(self, key: Key, values: Iterator[Contribution | ShardSummary]) -> NewSlice | Summary:
        started, iteration = time.perf_counter(), self._iteration(key.model)
        if key.slice == SUMMARY:
            return _summed_up(in_shard_order(cast(Iterator[ShardSummary], values), range(iteration.mappers)))
        replica, number = divmod(key.slice, len(iteration.slices))
        weights, state, loss = iteration.reduce(replica, number, cast(Iterator[Contribution], values))
        kept = Replica(self.kept("weights", weights), {name: self.kept(name, array) for name, array in state.items()})
        return NewSlice(kept, loss, time.perf_counter() - started)

    def _iteration(self, number: int) -> Iteration:
        if number not in self._iterations:
            model = self.context.models[number]
            shared = Replica(model.weights, model.optimizer)
            # Only the last is kept, since it may hold weights.
            self._iterations = {number: Iteration(*model.described(), shared, model.carried)}
        return self._iterations[number]

    def configure_args(self) -> None:
        super().configure_args()
        self.add_file_arg("--checkpoint", help="the one model to train, in place of --given")

    @cached_property
    def context(self) -> Context:
        if not self.options.checkpoint:
            return super().context
        model = model_of(file.load(Local(Path(self.options.checkpoint))))
        return Context([ShippedModel.of(model, None, with_state=True)], stages=model.stages, gpu_bytes=gpu_bytes(model))


def _validated(
    model: TrainingModel, shard: Shard, iteration: Iteration
) -> tuple[inference.Score | None, Moments | None]:
    """Where the checkpoint's statistics are only estimates, those that are measured on this shard replace them."""
    measured = None
    if model.metadata.estimated_statistics:
        measured = measure(model, shard, samples_to_measure(model.metadata.shards))
        model = model.with_values(model.values._replace(statistics=Merged().plus(measured).statistics))
    is_inherited = model.metadata.init and not model.metadata.new_head and iteration.number == 1
    if not ((model.metadata.history or is_inherited) and shard.samples("validation")):
        return None, measured
    return inference.for_validation(inference.score(model.without_rebalancing(), shard, "validation")), measured


def _summed_up(shards: Iterator[ShardSummary]) -> Summary:
    reports, moments, measured = list[Report](), Merged(), Merged()
    for shard in shards:
        moments = moments.plus(shard.moments)
        measured = measured.plus(shard.measured) if shard.measured else measured
        report = shard.report
        if reports and report.activity:  # Only the first shard's timeline is shown.
            report = report._replace(activity=report.activity._replace(timeline=[]))
        reports.append(report)
    return Summary(reports, moments.statistics, measured.statistics if measured.samples else None)


class Outcome(NamedTuple):
    """What one model's part of the job comes to. `reduce_seconds` is a sum."""

    iteration: Iteration
    shared: Replica
    carried: Stored
    loss: float
    summary: Summary
    reduce_seconds: float


def run_iteration(runner: Runner, trials: Sequence[Trial]) -> list[Outcome]:
    iterations = [Iteration.after(trial.model) for trial in trials]
    needs = Needs.of_all(map(Needs.to_train, (trial.model for trial in trials), iterations))
    worth = sum(len(iteration.slices) for iteration in iterations) // SLICES_IN_A_GROUP
    needs = needs._replace(reducers=max(needs.reducers, min(worth, len(trials))))
    mappers = [iteration.mappers for iteration in iterations]
    work = on_shards(runner, IterationJob, None, trials, needs, with_state=True, mappers=mappers)
    cached = [
        array
        for model, iteration in zip(work.models, iterations, strict=True)
        for name, array in model.optimizer.items()
        if iteration.is_for_mappers(name)
    ]
    outputs = runner.run(replace(work, folder=runner.depot.folder_for_arrays("iteration"), cached=cached))
    counts = [1 + iteration.replicas * len(iteration.slices) for iteration in iterations]
    return list(map(_outcome_of, iterations, by_model(outputs, counts)))


def _outcome_of(iteration: Iteration, outputs: Sequence[NewSlice | Summary]) -> Outcome:
    summary, slices = cast(Summary, outputs[0]), cast(Sequence[NewSlice], outputs[1:])
    shared, carried = iteration.combine(
        {divmod(number, len(iteration.slices)): new.arrays for number, new in enumerate(slices)},
        [report.remainder for report in summary.reports],
    )
    loss = iteration.method.loss(slices[0].loss, [report.tally for report in summary.reports])
    return Outcome(iteration, shared, carried, loss, summary, sum(new.seconds for new in slices))


if __name__ == "__main__":
    IterationJob.run()
