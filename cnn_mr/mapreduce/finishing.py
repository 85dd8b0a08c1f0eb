"""What follows a run's last iteration: its statistics, validation, rebalancing, temperature and reference.

Models come and go parked in the depot.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cnn_mr.checkpoints import file
from cnn_mr.checkpoints.checkpoint import Answered
from cnn_mr.checkpoints.choice import better_than_last
from cnn_mr.checkpoints.run import Run
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.depot import Depot
from cnn_mr.mapreduce.jobs.measuring import measured, with_statistics
from cnn_mr.mapreduce.jobs.scoring import Scoring, score
from cnn_mr.mapreduce.next_model import Diverged, validated
from cnn_mr.mapreduce.rebalancing import rebalanced
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.mapreduce.together import Steps, shared
from cnn_mr.models.inference import Score, calibrated_loss, found_and_samples, loss_and_accuracy, temperature_for
from cnn_mr.models.reference import picks_for, reference_from
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import model_of


def finished(depot: Depot, trial: Trial, dataset: DataSet) -> Steps[TrainingModel]:
    """With the statistics that its weights give on all training samples. The trial may have `dataset`'s features."""
    model, samples = trial
    if model.graph.statistics.size:
        statistics = yield from shared(_measured_on_all, trial)
        if not np.isfinite(statistics).all():
            raise Diverged(from_the_start=True)
        model = depot.parked(with_statistics(depot.loaded(model), statistics))
    model, scores = yield from _with_reference(depot, Trial(model.without_rebalancing(), samples), model)
    model = yield from rebalanced(Trial(validated(Trial(model, samples), scores), samples), dataset)
    if model.metadata.is_rebalanced:
        scores = yield from shared(_on_validation, Trial(model, samples))
    if not scores:
        return model
    *earlier, last = model.metadata.history
    figures = model.task.figures([shard.counts for shard in scores]) if model.task.headline else {}
    last = last.changed(validation_figures={key: figures[key] for key in model.task.headline})
    found, each = found_and_samples(scores)
    accuracy, loss = loss_and_accuracy(scores)[1], calibrated_loss(model, scores)
    answered = Answered(accuracy=accuracy, found=found, samples=each, calibrated_loss=loss)
    return _calibrated(model, scores).amended(history=(*earlier, last), answered=answered)


def finish_earlier(depot: Depot, run: Run, latest: Trial, dataset: DataSet) -> Steps[None]:
    """The run's best checkpoint, and the one that it means.

    Each was stored before it was validated, with the temperature of the one before, and was not rebalanced.
    """
    model, samples = latest
    better = better_than_last(model.metadata, run.iterations)
    meant = better[0].iteration if better else None
    temperatures = {record.iteration: record.temperature for record in model.metadata.history[:-1]}
    for iteration in [kept for kept in run.iterations if kept in (model.checkpoint.best_iteration(), meant)]:
        temperature, needs_reference = temperatures.get(iteration), iteration == meant and model.checkpoint.reference
        if not (temperature or needs_reference):
            continue
        with suppress(file.Damaged):
            earlier = model_of(file.load(run.path(iteration))).with_code(model.checkpoint.code, run.folder)
            backend, earlier = earlier.metadata.backend, earlier.amended(backend=model.metadata.backend)
            if needs_reference or earlier.may_rebalance(dataset.manifest.class_counts["train"]):
                earlier = depot.parked(earlier)
            if temperature:
                earlier = earlier.amended(temperature=temperature)
                earlier = yield from rebalanced(Trial(earlier, samples), dataset)
                if earlier.metadata.is_rebalanced:
                    earlier = _calibrated(earlier, (yield from shared(_on_validation, Trial(earlier, samples))))
            if needs_reference:
                earlier, _ = yield from _with_reference(depot, Trial(earlier, samples), earlier)
            run.replace(depot.loaded(earlier).checkpoint.amended(backend=backend))


def _with_reference(depot: Depot, trial: Trial, model: TrainingModel) -> Steps[tuple[TrainingModel, list[Score]]]:
    """`model` has the trial's weights. The job that validates also makes the embeddings, since jobs are dear."""
    scores = yield from shared(_with_picks, trial)
    reference = {name: depot.published(array) for name, array in reference_from(scores).items()}
    for shard in scores:
        shard.counts.pop("picked", None)
    model = replace(model, checkpoint=replace(model.checkpoint, reference=reference))
    return model, [shard for shard in scores if shard.samples]


def _with_picks(runner: Runner, trials: Sequence[Trial]) -> list[Sequence[Score]]:
    picks = [picks_for(model, dataset.manifest) for model, dataset in trials]
    return score(runner, trials, Scoring("validation", picks=picks))


def _on_validation(runner: Runner, trials: Sequence[Trial]) -> list[list[Score]]:
    return [[shard for shard in scores if shard.samples] for scores in score(runner, trials, Scoring("validation"))]


def _measured_on_all(runner: Runner, trials: Sequence[Trial]) -> list[Array]:
    return measured(runner, trials, on_all_samples=True)


def _calibrated(model: TrainingModel, scores: Sequence[Score]) -> TrainingModel:
    temperature = temperature_for(model, scores) if scores else None
    return model.amended(temperature=temperature or model.metadata.temperature)
