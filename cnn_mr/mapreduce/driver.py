"""The iteration loop. The reducers compute the new weights; the driver stores them and decides whether to go on."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from cnn_mr.checkpoints import file
from cnn_mr.checkpoints.checkpoint import Answered, Record
from cnn_mr.checkpoints.choice import better_than_last
from cnn_mr.checkpoints.run import Run
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.estimates import Estimates
from cnn_mr.mapreduce.jobs.features import to_iterate_on
from cnn_mr.mapreduce.jobs.head import fit_heads
from cnn_mr.mapreduce.jobs.iteration import Outcome, Report, run_iteration
from cnn_mr.mapreduce.jobs.measuring import measured, with_statistics
from cnn_mr.mapreduce.jobs.scoring import Scoring, score
from cnn_mr.mapreduce.rebalancing import rebalanced
from cnn_mr.mapreduce.referencing import give_reference_to_better, validated_with_reference
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.models.inference import Score, found_and_samples, loss_and_accuracy, rare_macro_recall, temperature_for
from cnn_mr.runtime.activity import Activity
from cnn_mr.training import head
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import model_of

log = logging.getLogger(__name__)


class Diverged(Exception):
    """`from_the_start` means that the checkpoint which the job was given is itself no good."""

    def __init__(self, from_the_start: bool) -> None:
        self.from_the_start = from_the_start


def drive(
    runner: Runner, dataset: DataSet, run: Run, model: TrainingModel, stored: Callable[[TrainingModel], None]
) -> TrainingModel:
    """Iterate until the recipe says to stop. `stored` is told of each new checkpoint."""
    estimates = Estimates(run)
    try:
        started, samples = time.perf_counter(), to_iterate_on(runner, dataset, run, model)
        if head.to_fit(model):
            model = _with_fitted_head(runner, dataset, samples, model, started)
            run.store(model.checkpoint)
            stored(model)
        while not (reason := model.recipe.stop.reason(model.checkpoint)):
            [result] = iterate(runner, [Trial(model, samples)], estimates.note)
            if isinstance(result, Diverged):
                raise result
            model = result
            runner.depot.sweep([model])
            run.store(model.checkpoint)
            stored(model)
        model = _finished(runner, Trial(model, samples), dataset)
        estimates.mend_known()
        estimates.mend_inherited(runner, samples, model)
        _calibrate_best(runner, run, Trial(model, samples), dataset)
        give_reference_to_better(runner, run, Trial(model, samples))
    except Diverged as diverged:
        if diverged.from_the_start:
            run.go_back()
        raise Error(
            f"the loss became NaN or infinite, so the run stopped. Its last good checkpoint is "
            f"{run.path(run.iterations[-1])}.\n"
            "Lower the learning rate in the recipe, and train into another --out."
        ) from None
    finally:
        with suppress(Error):
            estimates.mend_known()
    model = model.amended(stopped=reason)
    run.store(model.checkpoint)
    return model


def iterate(
    runner: Runner, trials: Sequence[Trial], note: Callable[[Trial, Array], None] = lambda *_: None
) -> list[TrainingModel | Diverged]:
    """Run one job, which also validates the trials' models, and return the next of each.

    `note` is told of statistics that were measured for a model. The caller sweeps the depot between jobs.
    """
    started, results = time.perf_counter(), list[TrainingModel | Diverged]()
    for trial, outcome in zip(trials, run_iteration(runner, trials), strict=True):
        try:
            results.append(_next_model(runner, trial, outcome, started, note))
        except Diverged as diverged:
            results.append(diverged)
    return results


def _next_model(
    runner: Runner, trial: Trial, outcome: Outcome, started: float, note: Callable[[Trial, Array], None]
) -> TrainingModel:
    iteration, before, weights = outcome.iteration, trial.model.values, runner.depot.fetched(outcome.shared.weights)
    reports, statistics, old_statistics = outcome.summary

    model = _validated(trial, [report.validation for report in reports if report.validation])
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
        epochs=round(samples / trial.dataset.manifest.samples("train"), 6),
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


def _finished(runner: Runner, trial: Trial, dataset: DataSet) -> TrainingModel:
    """With the statistics that its own weights give on all training samples, validated and rebalanced."""
    model, samples = trial
    if model.graph.statistics.size:
        [statistics] = measured(runner, [trial], on_all_samples=True)
        if not np.isfinite(statistics).all():
            raise Diverged(from_the_start=True)
        model = with_statistics(model, statistics)
    scores, reference = validated_with_reference(runner, Trial(model.without_rebalancing(), samples))
    model = model.with_values(model.values, reference=reference)
    model, choice = rebalanced(runner, Trial(_validated(Trial(model, samples), scores), samples), dataset)
    if choice:
        log.info("%s: %s, since %s.", choice.subject, choice.choice, choice.reason)
    if model.metadata.is_rebalanced:
        scores = _on_validation(runner, Trial(model, samples))
    if not scores:
        return model
    *earlier, last = model.metadata.history
    figures = model.task.figures([shard.counts for shard in scores]) if model.task.headline else {}
    last = last.changed(validation_figures={key: figures[key] for key in model.task.headline})
    found, each = found_and_samples(scores)
    answered = Answered(accuracy=loss_and_accuracy(scores)[1], found=found, samples=each)
    return _calibrated(model, scores).amended(history=(*earlier, last), answered=answered)


def _on_validation(runner: Runner, trial: Trial) -> list[Score]:
    [scores] = score(runner, [trial], Scoring("validation"))
    return [shard for shard in scores if shard.samples]


def _calibrated(model: TrainingModel, scores: Sequence[Score]) -> TrainingModel:
    temperature = temperature_for(model, scores) if scores else None
    return model.amended(temperature=temperature or model.metadata.temperature)


def _with_fitted_head(
    runner: Runner, dataset: DataSet, samples: DataSet, model: TrainingModel, started: float
) -> TrainingModel:
    """That is its iteration 0, in place of the method's warm start. `samples` are what the later ones will read."""
    head_alone = head.to_fit(model)
    assert head_alone
    given = samples if head_alone.frozen_cut == model.frozen_cut else dataset
    [(fitted, tally)] = fit_heads(runner, [Trial(head_alone, given)])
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


def _covered(reports: Iterable[Report]) -> float:
    """For how long at least one of them was at work, by the nodes' clocks."""
    seconds, until = 0.0, 0.0
    for began, ended in sorted((report.began, report.began + report.seconds) for report in reports):
        seconds, until = seconds + max(0, ended - max(began, until)), max(until, ended)
    return seconds


def _validated(trial: Trial, scores: Iterable[Score]) -> TrainingModel:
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
        validation_samples=model.task.trials(sum(shard.samples for shard in scores)),
        temperature=temperature_for(model, scores),
        validation_figures={},
    )
    if not model.metadata.history:
        return model.amended(start=last)
    return model.amended(history=(*earlier, last), temperature=last.temperature or model.metadata.temperature)


def _calibrate_best(runner: Runner, run: Run, latest: Trial, dataset: DataSet) -> None:
    """A checkpoint is stored before it is validated, with the temperature of the one before, and is not rebalanced."""
    model, samples = latest
    meant = better_than_last(model.metadata, run.iterations)
    wanted = {model.checkpoint.best_iteration(), meant and meant[0].iteration}.intersection(run.iterations)
    for record in model.metadata.history[:-1]:
        if record.iteration in wanted and record.temperature:
            with suppress(file.Damaged):
                stored = file.load(run.path(record.iteration)).amended(temperature=record.temperature)
                earlier = model_of(stored).with_code(model.checkpoint.code, run.folder)
                earlier, _ = rebalanced(
                    runner, Trial(earlier.amended(backend=model.metadata.backend), samples), dataset
                )
                if earlier.metadata.is_rebalanced:
                    earlier = _calibrated(earlier, _on_validation(runner, Trial(earlier, samples)))
                run.replace(earlier.checkpoint.amended(backend=stored.metadata.backend))
