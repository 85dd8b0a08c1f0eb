"""An iteration's job: what its tasks get, and what their output comes to."""

from itertools import product
from typing import NamedTuple

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.depot import Depot
from cnn_mr.mapreduce.jobs.iteration import STEP, SUMMARY, IterationJob, Report
from cnn_mr.mapreduce.parcel import Parcel
from cnn_mr.mapreduce.work import Needs, Output, Work
from cnn_mr.runtime.executor import Tally
from cnn_mr.training.iteration import Iteration
from cnn_mr.training.methods.method import Replica, Stored
from cnn_mr.training.recipe import TrainingModel


class Outcome(NamedTuple):
    """`measured` are statistics for the weights that the job started from. `reduce_seconds` is a sum."""

    shared: Replica
    carried: Stored
    loss: float
    statistics: Array
    measured: Array | None
    reports: list[Report]
    reduce_seconds: float


def work_for(iteration: Iteration, model: TrainingModel, dataset: DataSet, depot: Depot) -> Work:
    parcel, needs = Parcel.of(model, depot, with_state=True), Needs.to_train(model, iteration)
    trial = [array for name, array in parcel.optimizer.items() if name == iteration.optimizer.probe_key]
    return Work(
        IterationJob, iteration.mappers, dataset, {}, needs, parcel, depot.folder_for_arrays("iteration"), trial
    )


def outcome_of(iteration: Iteration, output: Output) -> Outcome:
    summaries = [value for key, value in output if key == SUMMARY]
    reduced = sorted((value for key, value in output if key == STEP), key=lambda value: value[:2])
    expected = list(product(range(iteration.replicas), range(len(iteration.slices))))
    if len(summaries) != 1 or [(replica, number) for replica, number, *_ in reduced] != expected:
        raise Error("the job's output lacks or repeats a slice of the weights, so it was not used.")
    [(delivered, statistics, measured)] = summaries
    reports = list(map(Report._make, delivered))
    shared, carried = iteration.combine(
        {(replica, number): Replica(*kept) for replica, number, kept, *_ in reduced},
        [report.remainder for report in reports],
    )
    loss = iteration.method.loss(reduced[0][3], [Tally(report.samples, report.loss) for report in reports])
    return Outcome(shared, carried, loss, statistics, measured, reports, sum(seconds for *_, seconds in reduced))
