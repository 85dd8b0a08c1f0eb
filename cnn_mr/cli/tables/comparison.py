"""What `compare` prints."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from rich.console import Console, ConsoleOptions
from rich.table import Table

from cnn_mr.checkpoints.study import Study
from cnn_mr.cli.tables import Parts, Result, counted, figure, table
from cnn_mr.datasets.labels import MASKS
from cnn_mr.reports.settings import in_words
from cnn_mr.reports.standings import ACCURACY, metrics_of
from cnn_mr.reports.trials import measure_of, score_of, state_of
from cnn_mr.tasks import task_class
from cnn_mr.tasks.task import Metric

# So few runs get a column each, which suits a terminal better than a row.
SIDE_BY_SIDE = 4

Cells = dict[str, str]


@dataclass(frozen=True)
class _Fitted:
    """One table, or one for each section where figures would otherwise be folded. A section has each run's cells."""

    names: Sequence[str]
    sections: Sequence[Sequence[Cells]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Parts:
        rows = [dict(chain.from_iterable(map(dict.items, cells))) for cells in zip(*self.sections, strict=True)]
        if len(rows) <= SIDE_BY_SIDE:
            whole = table(["", *self.names], ([title, *(row[title] for row in rows)] for title in rows[0]))
        else:
            whole = self._by_run(rows)
        if console.measure(whole, options=options.update_width(sys.maxsize)).maximum <= options.max_width:
            yield whole
        else:
            yield from (self._by_run(section) for section in self.sections if section[0])

    def _by_run(self, rows: Sequence[Cells]) -> Table:
        return table(["run", *rows[0]], ([name, *row.values()] for name, row in zip(self.names, rows, strict=True)))


def comparison(result: Result) -> Parts:
    if study := result.get("study"):
        yield from _trials(Study.model_validate(study))
    if not (runs := result["runs"]):
        yield "No trial has finished yet."
        return
    task = task_class(result["kind"])
    noun, metrics = "picture" if task.takes_images else "sample", metrics_of(task, result["compared_by"])
    yield _samples(result, noun)
    names = [run["run"] + " (unfinished)" * (not run["finished"]) for run in runs]
    settings = [{key: in_words(value) for key, value in run["settings"].items()} for run in runs]
    costs = _costs(runs, "crop" if result["kind"] == MASKS else noun)
    yield _Fitted(names, [settings, [_figures(run, result, metrics) for run in runs], costs])
    for run in runs:
        if run["chosen_on_these"]:
            yield f"* {run['run']} was chosen on validation data that are among these {noun}s, which flatters it."
    if result["pairs"]:
        yield _verdict(result, metrics[0])


def _trials(study: Study) -> Parts:
    rows = ([str(trial.number), trial.name, state_of(trial, study), score_of(trial, study)] for trial in study.trials)
    yield table(["trial", "settings", "state", measure_of(study)], rows, words=3)


def _samples(result: Result, noun: str) -> str:
    split = {"all": "", "train": "training "}.get(result["split"], f"{result['split']} ")
    causes = [("seen", "that a run was trained on"), ("lacking", "that a run lacks or labels otherwise")]
    without = " and ".join(f"{result[key]:,} {cause}" for key, cause in causes if result[key])
    return f"On {counted(result['samples'], split + noun)} of {result['dataset']}{without and f', without {without}'}:"


def _figures(run: Result, result: Result, metrics: Sequence[Metric]) -> Cells:
    first, *others = metrics
    cells = {first.title: "* " * run["chosen_on_these"] + format(run[first.key], first.style)}
    cells["95% interval"] = _interval(run, first)
    if result["pairs"]:
        pair = _pair_with_best(run["run"], result)
        best = next(other for other in result["runs"] if other["run"] == result["best"])
        cells["against the best"] = format(run[first.key] - best[first.key], f"+{first.style}") if pair else "best"
        cells["beyond chance"] = f"{in_words(pair['beyond_chance'])} ({_p(pair['adjusted_p_value'])})" if pair else ""
    cells |= {metric.title: f"{run[metric.key]:{metric.style}} [{_interval(run, metric)}]" for metric in others}
    if "macro_recall" in run:
        cells["macro recall"] = figure(run["macro_recall"], ACCURACY.style)
    return cells


def _costs(runs: Sequence[Result], noun: str) -> list[Cells]:
    unit, size = ("ms", 1000) if max(run["microseconds"] for run in runs) >= 1000 else ("µs", 1)
    return [
        {
            "weights": _large(run["parameters"]),
            "multiplications": _large(run["multiplications"]),
            f"{unit} a {noun}": f"{float(format(run['microseconds'] / size, '.3g')):,g}",
            "training, s": figure(run["training_seconds"], ",.1f") + " + features" * run["from_features"],
        }
        for run in runs
    ]


def _pair_with_best(name: str, result: Result) -> Result | None:
    return next((pair for pair in result["pairs"] if {*pair["runs"]} == {name, result["best"]}), None)


def _interval(run: Result, metric: Metric) -> str:
    bounds, style = run[f"{metric.key}_interval"], metric.style.replace(".2%", ".1%")
    return " to ".join(format(bound, style) for bound in bounds) if bounds else "-"


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def _large(count: int) -> str:
    for unit, size in ("G", 1e9), ("M", 1e6):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:,}"


def _verdict(result: Result, metric: Metric) -> str:
    others = [pair for run in result["runs"] if (pair := _pair_with_best(run["run"], result))]
    beaten = sum(pair["beyond_chance"] for pair in others)
    test = "McNemar's exact test" if metric == ACCURACY else "a paired jackknife"
    test += f" on {counted(result['groups'], 'group')}" * (result["groups"] < result["samples"])
    test += f", allowing for {len(result['pairs']):,} pairs" * (len(others) > 1)
    if not beaten:
        return f"The lead of {result['best']} may be chance ({test})."
    whom = f" of {beaten} of the {len(others)} others" if beaten < len(others) else " of all others" * (beaten > 1)
    return f"{result['best']} is ahead{whom} beyond chance ({test})."
