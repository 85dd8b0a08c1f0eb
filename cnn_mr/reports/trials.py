"""A study's trials, as its tables and charts show them."""

from typing import Any, NamedTuple

from cnn_mr.checkpoints.study import Study, TrialRecord
from cnn_mr.reports.settings import differing, in_words

_TITLES = {"r2": "R²", "mae": "MAE", "rmse": "RMSE", "macro_f1": "macro F1", "mean_iou": "mean IoU"}
SHARES = "accuracy", "macro_recall"


class Setting(NamedTuple):
    """One that was tried: its `values` in words, and for each trial the number of its own among them."""

    key: str
    values: list[str]
    places: dict[int, int]


def is_share(study: Study) -> bool:
    return study.measure in SHARES


def curve_of(study: Study) -> str:
    """The key of the figure that its trials' curves have beside the loss."""
    return study.measure if study.measure in (*SHARES, "mean_iou") else "accuracy"


def title_of(key: str) -> str:
    return _TITLES.get(key, key.replace("_", " "))


def measure_of(study: Study) -> str:
    title = title_of(study.measure)
    return f"{title} over {study.folds} folds" if study.folds else f"validation {title}"


def state_of(trial: TrialRecord, study: Study) -> str:
    return "winner" if trial.number == study.best else trial.state


def score_of(trial: TrialRecord, study: Study) -> str:
    """With its standard deviation over the folds, if there are any."""
    style, spread = ".2%" if is_share(study) else "#.4g", trial.spread.get(study.measure)
    if trial.score is None:
        return "-"
    return format(trial.score, style) + ("" if spread is None else f" ± {spread:{style}}")


def settings_tried(study: Study) -> list[Setting]:
    """Those in which the trials that have a score differ. A mean of weights has none of its own."""
    trials = [trial for trial in study.trials if trial.score is not None and not trial.mean_of]
    tried = []
    for key in differing([trial.settings for trial in trials]):
        own = {trial.number: trial.settings.get(key) for trial in trials}
        values = list(dict.fromkeys(map(_said, sorted(own.values(), key=_order))))
        tried.append(Setting(key, values, {number: values.index(_said(value)) for number, value in own.items()}))
    return tried


def _said(value: Any) -> str:
    return "default" if value is None else in_words(value)


def _order(value: Any) -> tuple[float, str]:
    """Numbers and sizes rise, and words follow."""
    first = value[0] if isinstance(value, list) and value else value
    return first if isinstance(first, int | float) else float("inf"), _said(value)
