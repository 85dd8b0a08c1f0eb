"""One iteration: a checkpoint in, new weights out."""

import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob
from cnn_mr.mapreduce.shuffle import key_of
from cnn_mr.models import inference
from cnn_mr.training.contribution import Contribution, in_shard_order
from cnn_mr.training.iteration import Iteration
from cnn_mr.training.methods.method import Replica
from cnn_mr.training.statistics import Merged, Moments, measure, samples_to_measure

SUMMARY, STEP = "summary", "step"


class Report(NamedTuple):
    """What a mapper tells the driver.

    `validation` is the score of the checkpoint that it started from, and `measured` are that checkpoint's moments.
    """

    shard: int
    samples: int
    loss: float
    shuffled_bytes: int
    began: float
    seconds: float
    validation: Any
    measured: Any
    moments: Any
    remainder: Any
    activity: Any


class IterationJob(ShardJob):
    """The method chooses the keys. There is no combiner, as it would add in no fixed order."""

    @cached_property
    def iteration(self) -> Iteration:
        parcel = self.parcel
        return Iteration(*parcel.described(), Replica(parcel.weights, parcel.optimizer), parcel.carried)

    def mapper(self, _: int, shard: Shard) -> Pairs:
        model, iteration, sent = self.model, self.iteration, 0
        began, started = time.time(), time.perf_counter()
        validation, measured = self._validated(shard)
        contributions, tally, moments, remainder, activity = iteration.map(model, shard)
        seconds = time.perf_counter() - started

        for number, contribution in enumerate(contributions):
            for replica in iteration.method.receivers(shard.number, iteration.mappers):
                sent += sum(array.nbytes for array in contribution.payload)
                yield key_of(iteration.partition(replica, number), f"{replica:05d}.{number:05d}"), contribution
        kept = None if remainder is None else self.kept("remainder", remainder)
        yield SUMMARY, (shard.number, *tally, sent, began, seconds, validation, measured, moments, kept, activity)

    def reducer(self, key: str, values: Iterator[Any]) -> Pairs:
        if key == SUMMARY:
            yield key, self._summary(map(Report._make, values))
            return
        started, (replica, number) = time.perf_counter(), map(int, key[-11:].split("."))
        weights, state, loss = self.iteration.reduce(replica, number, map(Contribution._make, values))
        kept = self.kept("weights", weights), {name: self.kept(name, array) for name, array in state.items()}
        yield STEP, (replica, number, kept, loss, time.perf_counter() - started)

    def _validated(self, shard: Shard) -> tuple[inference.Score | None, Moments | None]:
        """Where the checkpoint's statistics are only estimates, this shard's own stand in for them."""
        model, measured = self.model, None
        if model.metadata.estimated_statistics:
            measured = measure(model, shard, samples_to_measure(model.metadata.shards))
            model = model.with_values(model.values._replace(statistics=Merged().plus(measured).statistics))
        is_inherited = model.metadata.init and not model.metadata.new_head and self.iteration.number == 1
        if not ((model.metadata.history or is_inherited) and shard.samples("validation")):
            return None, measured
        return inference.for_validation(inference.score(model, shard, "validation")), measured

    def _summary(self, delivered: Iterator[Report]) -> tuple[list[Report], Any, Any]:
        """The reports without their moments, the new statistics, and those that were measured for the old weights."""
        reports, moments, measured = list[Report](), Merged(), Merged()
        for report in in_shard_order(delivered, range(self.iteration.mappers)):
            moments = moments.plus(Moments(*report.moments))
            measured = measured.plus(Moments(*report.measured)) if report.measured else measured
            activity = report.activity and [report.activity[0], [] if reports else report.activity[1]]
            reports.append(report._replace(moments=None, measured=None, activity=activity))
        return reports, moments.statistics, measured.statistics if measured.samples else None


if __name__ == "__main__":
    IterationJob.run()
