"""Which trials stop early, and which one wins. Only validation figures are used."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

import numpy as np

from cnn_mr.checkpoints.checkpoint import Metadata, Record
from cnn_mr.checkpoints.study import Point, Study, TrialRecord
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.tasks import task_class
from cnn_mr.tasks.confusion import macro_recall
from cnn_mr.tasks.shifts import has_rare

# Trials are compared after these shares of their iterations.
_RUNGS = (1 / 4, 1 / 2)
_CALIBRATED = "calibrated_loss"


def measure_for(manifest: Manifest) -> str:
    """The figure that a study goes by."""
    if headline := task_class(manifest.inputs.kind).headline:
        return headline[-1]
    is_unbalanced = manifest.inputs.kind == DEFAULT_KIND and has_rare(manifest.class_counts["train"])
    return "macro_recall" if is_unbalanced else "accuracy"


def with_figures(trial: TrialRecord, runs: Sequence[Metadata], measure: str) -> TrialRecord:
    """`runs` are its folds, or else its one run."""
    each, has_folds = list(map(_figures, runs)), len(runs) > 1
    columns = {key: [figures[key] for figures in each] for key in each[0] if all(key in figures for figures in each)}
    weights = [last.validation_samples or 1 for run in runs for last in run.validated()[-1:]]
    figures = {key: fmean(values, weights) if has_folds else values[0] for key, values in columns.items()}
    recalls = [(run.answered.found, run.answered.samples) for run in runs if run.answered and run.answered.samples]
    if len(recalls) == len(runs):  # Over all pictures together, since a fold may lack a rare class.
        figures["macro_recall"] = macro_recall(*np.sum(recalls, axis=0).tolist())
    return trial.changed(
        score=figures.get(measure),
        figures=figures,
        spread={key: stdev(values) for key, values in columns.items() if has_folds},
        fold_scores=tuple(columns.get(measure, ())) if has_folds else (),
        curve=tuple(map(_mean_of, zip(*map(_curve, runs), strict=False))),
        iteration=max(run.iteration for run in runs),
    )


def _figures(run: Metadata) -> dict[str, float]:
    if not (validated := run.validated()):
        return {}
    last = validated[-1]
    figures = {
        "accuracy": last.validation_accuracy,
        "macro_recall": last.validation_macro_recall,
        "mean_iou": last.validation_mean_iou,
        "loss": last.validation_loss,
        **last.validation_figures,
    }
    if answered := run.answered:
        figures |= {"accuracy": answered.accuracy, _CALIBRATED: answered.calibrated_loss}
        figures["macro_recall"] = macro_recall(answered.found, answered.samples) if answered.samples else None
    return {key: value for key, value in figures.items() if value is not None}


def _curve(run: Metadata) -> list[Point]:
    def point(record: Record) -> Point:
        epochs = sum(earlier.epochs or 0 for earlier in run.history if earlier.iteration <= record.iteration)
        accuracy = record.score if record.validation_macro_recall is None else record.validation_macro_recall
        return Point(epochs, record.validation_loss or 0, accuracy, record.iteration)

    return list(map(point, run.validated()))


def _mean_of(points: Sequence[Point]) -> Point:
    epochs, losses, accuracies, iterations = zip(*points, strict=True)
    return Point(
        round(fmean(epochs), 4), fmean(losses), None if None in accuracies else fmean(accuracies), iterations[0]
    )


def next_round(study: Study, running: Sequence[TrialRecord]) -> tuple[list[TrialRecord], list[TrialRecord]]:
    """Of those that have iterations left, those that do the next now, and those that stop.

    Trials of one length are compared with each other, and none passes a rung before all have reached it. So a study
    that is resumed stops the same trials. The default that a search starts from always finishes.
    """
    going, stopping = list[TrialRecord](), list[TrialRecord]()
    for trial in running:
        peers = [other for other in study.trials if (other.iterations, other.loss) == (trial.iterations, trial.loss)]
        rungs = {math.ceil(share * trial.iterations) for share in _RUNGS}
        reached = [rung for rung in rungs if rung + 1 < trial.iterations and _at(trial, rung)]
        if any(not _at(other, rung) for rung in reached for other in peers if other in running):
            continue
        is_weak = any(_is_weak(trial, peers, rung, study.samples) for rung in reached)
        (stopping if is_weak and trial.settings else going).append(trial)
    return going, stopping


def _at(trial: TrialRecord, iteration: int) -> Point | None:
    return next((point for point in trial.curve if point.iteration == iteration), None)


def _is_weak(trial: TrialRecord, peers: Sequence[TrialRecord], rung: int, samples: int) -> bool:
    """Whether it is in the worse half, and more than a standard error behind the best."""
    ours, points = _at(trial, rung), [point for peer in peers if (point := _at(peer, rung))]
    assert ours
    if trial.loss:  # As if they were squared errors, whose mean's logarithm has a variance of 2 / samples.
        better = [point.loss for point in points if point.loss < ours.loss]
        return 2 * len(better) >= len(points) and ours.loss > min(better) * math.exp(math.sqrt(2 / samples))
    accuracy = ours.accuracy or 0
    better = [point.accuracy or 0 for point in points if (point.accuracy or 0, -point.loss) > (accuracy, -ours.loss)]
    return 2 * len(better) >= len(points) and max(better) - accuracy > math.sqrt(
        max(better) * (1 - max(better)) / samples
    )


def ranked(study: Study) -> list[TrialRecord]:
    """Those that finished, the best first. Equal scores go by the loss."""
    finished = [trial for trial in study.trials if trial.state == "finished" and trial.score is not None]
    return sorted(finished, key=lambda trial: (-round(trial.score or 0, 9), _loss_of(trial), trial.number))


def winner_of(study: Study) -> TrialRecord | None:
    """A few pictures more may be luck. So to replace a search's default, a trial needs a lower calibrated loss too."""
    trials = ranked(study)
    default = next((trial for trial in trials if not trial.settings and not trial.mean_of), None)
    most = default.figures.get(_CALIBRATED, math.inf) if default else math.inf
    return next((trial for trial in trials if trial.figures.get(_CALIBRATED, 0) <= most), None)


def _loss_of(trial: TrialRecord) -> float:
    return trial.figures.get(_CALIBRATED, trial.figures.get("loss", 0))
