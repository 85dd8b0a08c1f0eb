"""Fits a trained model's answers to rare classes and tags. No weight changes."""

from collections.abc import Sequence

import numpy as np

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.mapreduce.jobs.held_out import MOST_OUTPUTS, on_validation, out_of_fold
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.mapreduce.together import Steps, shared
from cnn_mr.tasks.task import HeldOut
from cnn_mr.training import head
from cnn_mr.training.recipe import TrainingModel

# Validation is enough by itself if it has this many samples of each class or tag.
ENOUGH_OF_EACH = 30


def rebalanced(trial: Trial, dataset: DataSet) -> Steps[TrainingModel]:
    """With the shifts or thresholds that held-out samples show a gain for. The trial may have `dataset`'s features.

    If there are no such samples, it keeps those that it has inherited.
    """
    inherited, model = trial.model, trial.model.without_rebalancing()
    if not model.may_rebalance(counts := dataset.manifest.class_counts["train"]):
        return model
    trial = trial._replace(model=model)
    folds = [(yield from shared(_out_of_fold, (trial, dataset)))] if _needs_folds(trial) else []
    held_out = HeldOut.joined([(yield from shared(on_validation, trial)), *folds])
    if not len(held_out.targets) or not np.isfinite(held_out.scores).all():
        return inherited
    readout, choice = model.task.rebalanced(held_out, model.readout(), counts)
    choices = [earlier for earlier in model.metadata.choices if earlier.subject != choice.subject]
    return model.amended(shifts=readout.shifts, thresholds=readout.thresholds, choices=(*choices, choice))


def _out_of_fold(runner: Runner, wanted: Sequence[tuple[Trial, DataSet]]) -> list[HeldOut]:
    return out_of_fold(runner, [trial for trial, _ in wanted], [dataset for _, dataset in wanted])


def _needs_folds(trial: Trial) -> bool:
    model, manifest = trial.model, trial.dataset.manifest
    is_fitted = head.is_as_fitted(model) and manifest.holds == "features"
    is_cheap = manifest.samples("train") <= min(head.MOST_BY_HEART, MOST_OUTPUTS // model.task.outputs)
    return is_fitted and is_cheap and min(manifest.class_counts.get("validation", [0])) < ENOUGH_OF_EACH
