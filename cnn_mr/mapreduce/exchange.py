"""An iteration's job: what its tasks get, and what their output comes to."""

from itertools import product
from typing import NamedTuple

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.mapreduce import side_files
from cnn_mr.mapreduce.jobs.base import files_for
from cnn_mr.mapreduce.jobs.iteration import REPORTS, STEP, IterationJob, Report, key_of
from cnn_mr.mapreduce.wire import WireProtocol
from cnn_mr.mapreduce.work import Needs, Output, Work
from cnn_mr.runtime.executor import Tally
from cnn_mr.training.contribution import in_shard_order
from cnn_mr.training.iteration import Iteration
from cnn_mr.training.optimizers.optimizer import State, Step


class Outcome(NamedTuple):
    """`step` is for the whole network. `reduce_seconds` is a sum over the reducers."""

    step: Step
    carried: State
    reports: list[Report]
    reduce_seconds: float


def work_for(iteration: Iteration, dataset: DataSet) -> Work:
    given, method = {}, iteration.method
    for shard in range(iteration.mappers) if iteration.carries_rows else ():
        given[side_files.of_mapper(shard)] = iteration.for_mapper(shard)
    for replica in range(iteration.replicas) if method.carries_rows else ():
        keys = {key_of(method.partition(replica, number)) for number in range(len(iteration.slices))}
        given |= dict.fromkeys(map(side_files.of_reducer, keys), iteration.for_reducer(replica))
    files = {name: WireProtocol().write(name, rows) for name, rows in given.items()}
    options = files_for(iteration.model.checkpoint, with_optimizer=True)
    return Work(IterationJob, dataset, iteration.mappers, options, Needs.to_train(iteration), files)


def outcome_of(iteration: Iteration, output: Output) -> Outcome:
    delivered = (Report(*report) for key, reports in output if key == REPORTS for report in reports)
    reports = in_shard_order(delivered, range(iteration.mappers))
    reduced = [value for key, value in output if key == STEP]
    expected = list(product(range(iteration.replicas), range(len(iteration.slices))))
    if sorted((replica, number) for replica, number, *_ in reduced) != expected:
        raise Error("the job's output lacks or repeats a slice of the weights, so it was not used.")
    step, carried = iteration.combine(
        {(replica, number): Step(*step) for replica, number, step, _ in reduced},
        [Tally(report.samples, report.loss) for report in reports],
        [report.remainder for report in reports],
    )
    return Outcome(step, carried, reports, sum(seconds for *_, seconds in reduced))
