"""The page's charts, as inline SVG pictures. They are images, so no text in them can act on the page."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from cnn_mr.checkpoints.checkpoint import Record, Span
from cnn_mr.checkpoints.study import Study, TrialRecord
from cnn_mr.reports.pictures import data_address
from cnn_mr.reports.trials import SHARES, Setting, curve_of, is_share, measure_of, state_of, title_of
from cnn_mr.tasks.intervals import interval

WIDTH = 11
HISTOGRAMS_A_ROW, MAX_HISTOGRAMS = 5, 60
MAX_POINTS = 2000
MAX_LABEL = 32
STATE_COLOURS = {"winner": "C1", "finished": "C0", "unfinished": "C2", "stopped early": "0.65", "diverged": "C3"}


def _figure(
    height: float, rows: int, columns: int, by_iteration: bool = True, width: float = WIDTH
) -> tuple[Figure, list[Any]]:
    figure = Figure((width, height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        if by_iteration:
            panel.set_xlabel("iteration")
            panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure, axes


def _svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cnn-mr"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return data_address("svg+xml", buffer.getvalue())


def learning_curves(history: Sequence[Record]) -> str:
    validated = [record for record in history if record.validation_loss is not None]
    figure, axes = _figure(3.1, 1, 2 if validated and validated[0].score is not None else 1)
    style = ".-" if len(history) < 60 else "-"
    losses = [record.loss for record in history]
    axes[0].plot([record.iteration for record in history], losses, style, label="training")
    if validated:
        iterations = [record.iteration for record in validated]
        axes[0].plot(iterations, [record.validation_loss for record in validated], style, label="validation")
    if len(axes) > 1:
        axes[1].plot(iterations, [record.score for record in validated], style, color="C1")
        axes[1].set_title("Validation mean IoU")
    if len(axes) > 1 and validated[0].validation_mean_iou is None:
        if all(bounds := [interval(record.validation_accuracy, record.validation_samples) for record in validated]):
            axes[1].fill_between(iterations, *np.array(bounds).T, color="C1", alpha=0.15, linewidth=0)
        axes[1].set_title("Validation accuracy, and its 95% interval")
        axes[1].yaxis.set_major_formatter(PercentFormatter(1))
    axes[0].set(title="Loss", ylim=0)
    axes[0].legend(frameon=False)
    return _svg(figure)


def trial_curves(study: Study) -> str:
    """Each ends in its trial's number."""
    trials = sorted((trial for trial in study.trials if trial.curve), key=lambda trial: trial.number == study.best)
    figure, axes = _figure(3.8, 1, 1 if trials[0].curve[0].accuracy is None else 2, by_iteration=False)
    for trial in trials:
        curve = trial.curve[-1:] if trial.mean_of else trial.curve  # The rest is another trial's.
        epochs, colour = [point.epochs for point in curve], _colour(trial, study)
        for panel, key in zip(axes, ("loss", "accuracy"), strict=False):
            values = [getattr(point, key) for point in curve]
            panel.plot(epochs, values, ".-", color=colour, linewidth=2 if trial.number == study.best else 1)
            _number(panel, trial, (epochs[-1], values[-1]), colour)
    for panel, title in zip(axes, ("loss", curve_of(study)), strict=False):
        panel.set(title=f"Validation {title_of(title)}", xlabel="epochs")
    # A trial on its way to diverging would flatten all others.
    if max(losses := [point.loss for trial in trials for point in trial.curve]) > 20 * min(losses) > 0:
        axes[0].set_yscale("log")
    if len(axes) > 1 and curve_of(study) in SHARES:
        axes[1].yaxis.set_major_formatter(PercentFormatter(1))
    states = {state_of(trial, study) for trial in trials}
    patches = [Patch(color=colour, label=state) for state, colour in STATE_COLOURS.items() if state in states]
    figure.legend(handles=patches, frameon=False, loc="outside lower center", ncols=len(patches))
    return _svg(figure)


def trial_scores(study: Study, setting: Setting) -> str:
    """Against the values of one setting, a row for each, with the spread over any folds."""
    figure, [axes] = _figure(0.9 + 0.5 * len(setting.values), 1, 1, by_iteration=False, width=WIDTH / 2)
    for row in range(len(setting.values)):
        trials = [trial for trial in study.trials if setting.places.get(trial.number) == row]
        for trial, height in zip(trials, np.linspace(row - 0.4, row + 0.4, len(trials) + 2)[1:], strict=False):
            colour, spread = _colour(trial, study), trial.spread.get(study.measure)
            axes.errorbar(trial.score, height, xerr=spread, fmt="o", markersize=4, color=colour, elinewidth=0.8)
            _number(axes, trial, (trial.score or 0, height), colour)
    # The font that measures them has few letters, and the table has them as they are.
    values = (ascii(value)[1:-1] for value in setting.values)
    labels = [value if len(value) <= MAX_LABEL else f"…{value[-MAX_LABEL:]}" for value in values]
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=measure_of(study))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if is_share(study):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure)


def _colour(trial: TrialRecord, study: Study) -> str:
    return STATE_COLOURS[state_of(trial, study)]


def _number(axes: Any, trial: TrialRecord, point: tuple[float, float], colour: str) -> None:
    axes.annotate(trial.number, point, (4, 1), textcoords="offset points", size=8, color=colour)


def calibration(bins: Sequence[Mapping[str, Any]]) -> str:
    figure, (curve, counts) = _figure(3.4, 1, 2, by_iteration=False)
    said, right, samples = (np.array([row[key] for row in bins]) for key in ("probability", "accuracy", "samples"))
    bounds = np.array([interval(row["accuracy"], row["samples"]) for row in bins])
    curve.plot([0, 1], [0, 1], color="0.75")
    curve.errorbar(said, right, np.abs(bounds.T - right), fmt="o", markersize=4, elinewidth=0.8)
    curve.set(title="How often a probability came true", xlim=(0, 1.02), ylim=(0, 1.02))
    counts.bar(said, samples, width=0.03)
    counts.set(title="How often it was given", xlim=(0, 1.02), yscale="log", ylim=0.7)
    for axis in (curve.xaxis, curve.yaxis, counts.xaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return _svg(figure)


def coverage(points: Sequence[Mapping[str, Any]]) -> str:
    figure, (curve, thresholds) = _figure(3.4, 1, 2, by_iteration=False)
    for axes, key, label in ((curve, "accuracy", "accuracy"), (thresholds, "threshold", "least probability")):
        axes.plot(*([point[name] for point in points] for name in ("coverage", key)), ".-", markersize=4)
        axes.set(xlabel="coverage", ylabel=label)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
    return _svg(figure)


def scatter(true: NDArray[Any], predicted: NDArray[Any]) -> str:
    """Of one target."""
    figure, (points, errors) = _figure(3.4, 1, 2, by_iteration=False)
    points.axline((true[0], true[0]), slope=1, color="0.75")
    points.plot(true[:MAX_POINTS], predicted[:MAX_POINTS], ".", markersize=4, alpha=0.6)
    points.set(xlabel="true", ylabel="predicted")
    errors.stairs(*np.histogram(np.nan_to_num(predicted - true, posinf=0, neginf=0), 41), fill=True)
    errors.set(xlabel="predicted − true", ylabel="samples")
    return _svg(figure)


def times(history: Sequence[Record]) -> str:
    figure, (phases, shards) = _figure(3.1, 1, 2)
    edges = np.arange(history[0].iteration, history[-1].iteration + 2) - 0.5
    whole = np.array([record.seconds for record in history])
    mapping = np.minimum(whole, [record.map_seconds or max(record.mapper_seconds) for record in history])
    reducing = np.minimum(whole, mapping + [record.reduce_seconds or 0 for record in history])
    phases.stairs(whole, edges, fill=True, label="start-up and shuffle", color="0.75")
    phases.stairs(reducing, edges, fill=True, label="reduce", color="C1")
    phases.stairs(mapping, edges, fill=True, label="map", color="C0")
    phases.set(title="Where each iteration's time went", ylabel="seconds", ylim=(0, 1.25 * whole.max() or 1))
    phases.legend(frameon=False, ncols=3, loc="upper center", reverse=True)

    seconds = np.full((max(len(record.mapper_seconds) for record in history), len(history)), np.nan)
    for column, record in enumerate(history):
        seconds[: len(record.mapper_seconds), column] = record.mapper_seconds
    extent = edges[0], edges[-1], len(seconds) - 0.5, -0.5
    cells = shards.imshow(seconds, "Blues", vmin=0, aspect="auto", extent=extent, interpolation="nearest")
    shards.plot([record.iteration for record in history], np.nanargmax(seconds, axis=0), ".", color="C1")
    shards.set(title="Each mapper's time (dots: the slowest)", ylabel="shard")
    shards.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(cells, label="seconds")
    return _svg(figure)


def timeline(spans: Sequence[Span]) -> str:
    """It ends where the first stage's record does: after that, work that was not recorded would look like idling."""
    figure, [axes] = _figure(1.2 + 0.4 * (1 + max(span.stage for span in spans)), 1, 1, by_iteration=False)
    colours = {"forward": "C0", "backward": "C1", "update": "C2"}
    start = min(span.start for span in spans)
    end = max(span.end for span in spans if (span.stage, span.kind) == (0, "forward"))
    for span in (span for span in spans if span.start < end):
        left, width = 1e3 * (span.start - start), 1e3 * (span.end - span.start)
        axes.barh(span.stage + 1, width, left=left, color=colours[span.kind], edgecolor="white", linewidth=0.5)
        if span.kind != "update" and span.end - span.start > (end - start) / 90:
            style = {"ha": "center", "va": "center", "color": "white", "size": 7, "clip_on": True}
            axes.text(left + width / 2, span.stage + 1, span.micro_batch + 1, **style)
    axes.set(xlim=(0, 1e3 * (end - start) or 1), xlabel="milliseconds", ylabel="stage")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.invert_yaxis()
    patches = [Patch(color=colour, label=kind) for kind, colour in colours.items()]
    axes.legend(handles=patches, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return _svg(figure)


def histograms(weights: Mapping[str, NDArray[np.float32]]) -> str:
    shown = list(weights.items())[:MAX_HISTOGRAMS]
    columns = min(len(shown), HISTOGRAMS_A_ROW)
    rows = math.ceil(len(shown) / columns)
    figure, axes = _figure(1.8 * rows, rows, columns, by_iteration=False)
    for panel, (name, values) in zip(axes, shown, strict=False):
        bound = float(np.abs(values).max()) or 1
        panel.stairs(*np.histogram(values.astype(np.float64), 41, (-bound, bound)), fill=True)
        panel.set(title=name, yticks=[])
        panel.spines["left"].set_visible(False)
    for unused in axes[len(shown) :]:
        unused.set_visible(False)
    return _svg(figure)
