"""Puts an iteration's results together. The reducers have computed the new weights."""

import math
import time
from collections.abc import Callable, Iterable

import numpy as np

from cnn_mr.checkpoints.checkpoint import Record
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.depot import Depot
from cnn_mr.mapreduce.jobs.iteration import Outcome, Report
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.models.inference import Score, loss_and_accuracy, rare_macro_recall, temperature_for
from cnn_mr.runtime.activity import Activity
from cnn_mr.training.recipe import TrainingModel


class Diverged(Exception):
    """`from_the_start` means that the checkpoint which the job was given is itself no good."""

    def __init__(self, from_the_start: bool) -> None:
        self.from_the_start = from_the_start


def next_model(
    depot: Depot, trial: Trial, outcome: Outcome, started: float, note: Callable[[Trial, Array], None]
) -> TrainingModel:
    """`note` is told of statistics that were measured for the trial's model."""
    iteration, before = outcome.iteration, depot.loaded(trial.model).values
    weights = depot.fetched(outcome.shared.weights)
    reports, statistics, old_statistics = outcome.summary

    model = validated(trial, [report.validation for report in reports if report.validation])
    if old_statistics is not None:
        if not np.isfinite(old_statistics).all():
            raise Diverged(from_the_start=True)
        note(trial, old_statistics)
    if not math.isfinite(outcome.loss):  # Mappers that take no steps measure it at the checkpoint's own weights.
        raise Diverged(from_the_start=not iteration.method.inner_optimizer())
    change = model.graph.change(before.weights, weights)
    if model.metadata.history and not any(change.values()):
        statistics = before.statistics  # The optimiser has turned down the point at which they were measured.
    if not (all(map(math.isfinite, change.values())) and np.isfinite(statistics).all()):
        raise Diverged(from_the_start=False)

    samples = sum(report.tally.samples for report in reports)
    activity = Activity.over([report.activity for report in reports if report.activity])
    record = Record(
        iteration=iteration.number,
        loss=outcome.loss,
        samples=samples,
        epochs=round(samples / trial.dataset.manifest.samples("train") / model.recipe.augmentation.per_tile, 6),
        seconds=round(time.perf_counter() - started, 4),
        mapper_seconds=tuple(round(report.seconds, 4) for report in reports),
        backend=model.metadata.backend,
        map_seconds=round(_covered(reports), 4),
        reduce_seconds=round(outcome.reduce_seconds / iteration.reducers, 4),
        shuffle_bytes=sum(report.shuffled_bytes for report in reports),
        stages_busy=tuple(activity.busy),
    )
    values = before._replace(weights=weights, statistics=statistics)
    return model.with_values(values, optimizer=outcome.shared.state, carried=outcome.carried).amended(
        iteration=record.iteration,
        history=(*model.metadata.history, record),
        change=change,
        answered=None,
        timeline=tuple(activity.timeline),
        estimated_statistics=bool(statistics.size) and iteration.method.averages_networks(model.metadata.shards),
    )


def _covered(reports: Iterable[Report]) -> float:
    """For how long at least one of them was at work, by the nodes' clocks."""
    seconds, until = 0.0, 0.0
    for began, ended in sorted((report.began, report.began + report.seconds) for report in reports):
        seconds, until = seconds + max(0, ended - max(began, until)), max(until, ended)
    return seconds


def validated(trial: Trial, scores: Iterable[Score]) -> TrainingModel:
    model, scores = trial.model, [shard for shard in scores if shard.samples]
    if not scores:
        return model
    loss, accuracy = loss_and_accuracy(scores)
    if not math.isfinite(loss):
        raise Diverged(from_the_start=True)
    start = Record(iteration=0, loss=loss, samples=0, seconds=0, mapper_seconds=(), backend=model.metadata.backend)
    *earlier, last = model.metadata.history or [start]
    last = last.changed(
        validation_loss=loss,
        validation_accuracy=accuracy,
        validation_macro_recall=rare_macro_recall(scores, trial.dataset.manifest),
        validation_mean_iou=model.task.mean_iou([shard.counts for shard in scores]),
        validation_samples=model.task.trials(sum(shard.samples for shard in scores)),
        temperature=temperature_for(model, scores),
        validation_figures={},
    )
    if not model.metadata.history:
        return model.amended(start=last)
    return model.amended(history=(*earlier, last), temperature=last.temperature or model.metadata.temperature)
