"""The iteration loop. The reducers compute the new weights; the driver stores them and decides whether to go on."""

import math
import time
from collections.abc import Callable, Iterable

import numpy as np

from cnn_mr.checkpoints.checkpoint import Record
from cnn_mr.checkpoints.run import Run
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.mapreduce import exchange, features
from cnn_mr.mapreduce.jobs.base import files_for
from cnn_mr.mapreduce.jobs.iteration import Report
from cnn_mr.mapreduce.jobs.measuring import MeasuringJob
from cnn_mr.mapreduce.jobs.scoring import ScoringJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import Needs, Work
from cnn_mr.models.inference import Score, loss_and_accuracy
from cnn_mr.runtime.activity import Activity
from cnn_mr.training import head
from cnn_mr.training.contribution import in_shard_order
from cnn_mr.training.iteration import Iteration
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.statistics import Moments, merged_statistics

MEASURED_SAMPLES = 1024


class Diverged(Exception):
    """`from_the_start` means that the checkpoint which the job was given is itself no good."""

    def __init__(self, from_the_start: bool) -> None:
        self.from_the_start = from_the_start


def drive(
    runner: Runner, dataset: DataSet, run: Run, model: TrainingModel, stored: Callable[[TrainingModel], None]
) -> TrainingModel:
    """Iterate until the recipe says to stop. `stored` is told of each new checkpoint."""
    try:
        started, samples = time.perf_counter(), features.to_iterate_on(runner, dataset, run, model)
        if head_alone := head.to_fit(model):
            given = samples if head_alone.frozen_cut == model.frozen_cut else dataset
            model = _with_fitted_head(runner, given, model, head_alone, started)
            run.store(model.checkpoint)
            stored(model)
        dataset = samples
        while not (reason := model.recipe.stop.reason(model.checkpoint)):
            model = iterate(runner, dataset, model)
            run.store(model.checkpoint)
            stored(model)
        model = _measured(runner, dataset, model)
        model = _validated(model, score(runner, dataset, model, "validation"))
    except Diverged as diverged:
        if diverged.from_the_start:
            run.go_back()
        raise Error(
            f"the loss became NaN or infinite, so the run stopped. Its last good checkpoint is "
            f"{run.path(run.iterations[-1])}.\n"
            "Lower the learning rate in the recipe, and train into another --out."
        ) from None
    model = model.amended(stopped=reason)
    run.store(model.checkpoint)
    return model


def iterate(runner: Runner, dataset: DataSet, model: TrainingModel) -> TrainingModel:
    """Run one job, which also validates `model`, and return the next model."""
    iteration, started, before = Iteration(model), time.perf_counter(), model.values
    work = exchange.work_for(iteration, dataset)
    (weights, state, loss), carried, reports, reduce_seconds = exchange.outcome_of(iteration, runner.run(work))

    model = _validated(model, [Score(*report.validation) for report in reports if report.validation])
    if not math.isfinite(loss):  # Mappers that take no steps measure it at the checkpoint's own weights.
        raise Diverged(from_the_start=not iteration.method.inner_optimizer())
    statistics = merged_statistics((Moments(*report.moments) for report in reports), iteration.mappers)
    if np.array_equal(weights, before.weights) and model.metadata.history:
        statistics = before.statistics  # The optimiser has turned down the point at which they were measured.
    if not (np.isfinite(weights).all() and np.isfinite(statistics).all()):
        raise Diverged(from_the_start=False)

    samples = sum(report.samples for report in reports)
    activity = Activity.over([Activity(*report.activity) for report in reports if report.activity])
    record = Record(
        iteration=iteration.number,
        loss=loss,
        samples=samples,
        epochs=round(samples / dataset.manifest.samples("train"), 6),
        seconds=round(time.perf_counter() - started, 4),
        mapper_seconds=tuple(round(report.seconds, 4) for report in reports),
        backend=model.metadata.backend,
        map_seconds=round(_covered(reports), 4),
        reduce_seconds=round(reduce_seconds / work.needs.reducers, 4),
        shuffle_bytes=sum(report.shuffled_bytes for report in reports),
        stages_busy=tuple(activity.busy),
    )
    values = before._replace(weights=weights, statistics=statistics)
    model = model.with_values(values, optimizer=dict(state), carried=dict(carried)).amended(
        iteration=record.iteration,
        history=(*model.metadata.history, record),
        change=model.graph.change(before.weights, weights),
        timeline=tuple(activity.timeline),
    )
    is_average = iteration.method.averages_networks(model.metadata.shards)
    return _measured(runner, dataset, model, MEASURED_SAMPLES) if is_average else model


def _with_fitted_head(
    runner: Runner, dataset: DataSet, model: TrainingModel, head_alone: TrainingModel, started: float
) -> TrainingModel:
    """That is its iteration 0, in place of the method's warm start."""
    fitted, tally = features.fitted(runner, dataset, head_alone)
    if not math.isfinite(tally.loss):
        raise Diverged(from_the_start=False)
    seconds = round(time.perf_counter() - started, 4)
    record = Record(
        iteration=0,
        loss=tally.loss / tally.samples,
        samples=tally.samples,
        epochs=round(tally.samples / dataset.manifest.samples("train"), 6),
        seconds=seconds,
        mapper_seconds=(seconds,),
        backend=model.metadata.backend,
    )
    return model.with_values(model.graph.flat(fitted.checkpoint.weights)).amended(history=(record,))


def _measured(runner: Runner, dataset: DataSet, model: TrainingModel, samples: int | None = None) -> TrainingModel:
    """With the statistics that its own weights give, on about this many training samples or on all."""
    if not model.graph.statistics.size:
        return model
    shards, options = model.metadata.shards, dict[str, str | bytes](files_for(model.checkpoint))
    if samples:
        options["samples"] = str(math.ceil(samples / shards))
    output = runner.run(Work(MeasuringJob, dataset, shards, options, Needs.to_run(model)))
    statistics = merged_statistics((Moments(*value) for _, value in output), shards)
    if not np.isfinite(statistics).all():
        raise Diverged(from_the_start=not samples)
    return model.with_values(model.values._replace(statistics=statistics))


def _covered(reports: Iterable[Report]) -> float:
    """For how long at least one of them was at work, by the nodes' clocks."""
    seconds, until = 0.0, 0.0
    for began, ended in sorted((report.began, report.began + report.seconds) for report in reports):
        seconds, until = seconds + max(0, ended - max(began, until)), max(until, ended)
    return seconds


def score(runner: Runner, dataset: DataSet, model: TrainingModel, split: str, **options: str | bytes) -> list[Score]:
    if not dataset.manifest.samples(split):
        return []
    shards, options = len(dataset.manifest.shards), {"split": split, **options, **files_for(model.checkpoint)}
    output = runner.run(Work(ScoringJob, dataset, shards, options, Needs.to_run(model)))
    return in_shard_order((Score(*value) for _, value in output), range(shards))


def _validated(model: TrainingModel, scores: Iterable[Score]) -> TrainingModel:
    scores = [score for score in scores if score.samples]
    if not scores:
        return model
    loss, accuracy = loss_and_accuracy(scores)
    if not math.isfinite(loss):
        raise Diverged(from_the_start=True)
    *earlier, last = model.metadata.history
    return model.amended(history=(*earlier, last.changed(validation_loss=loss, validation_accuracy=accuracy)))
