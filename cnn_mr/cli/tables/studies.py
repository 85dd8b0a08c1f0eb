"""What `tune` prints."""

from collections.abc import Callable

from cnn_mr.cli.progress import Bars
from cnn_mr.cli.tables import Parts, Result, counted, table
from cnn_mr.reports.trials import SHARES, title_of


def study(result: Result) -> Parts:
    trials, best, measure = [*result["trials"], *filter(None, [result["mean"]])], result["best"], result["measure"]
    if not best:
        yield f"This would train {counted(len(trials), 'trial')} in {result['study']}."
        return
    rows = ([str(trial["number"]), trial["name"], _state(trial), _figure(trial, measure)] for trial in trials)
    yield table(["trial", "settings", "state", title_of(measure)], rows, words=3)
    if leader := next((trial for trial in trials if trial["finished"] and trial["score"] > best["score"]), None):
        yield f"Trial {leader['number']} scores higher, but its loss is worse than the default's, so that may be luck."
    yield f"best: trial {best['number']} ({best['name']})"
    where = f"over {result['folds']} folds, on" if result["folds"] else "on"
    for key in (key for key in best["figures"] if key == measure or (result["folds"] and key != "calibrated_loss")):
        yield f"validation {title_of(key)}: {_figure(best, key)} {where} {counted(result['samples'], 'sample')}"
    if len(trials) > 1:
        yield "It was chosen on these validation data, so that is likely a little high. `evaluate` scores a test split."
    if result["out_of_fold"]:
        yield f"out-of-fold predictions: {result['out_of_fold']}"
    yield f"run: {best['run']}"
    yield f"weights_sha256: {best['weights_sha256']}"


def tuning_progress(bars: Bars) -> Callable[[Result], None]:
    def update(status: Result) -> None:
        going = [trial for trial in status["trials"] if trial["state"] == "unfinished"]
        if not (going := [trial for trial in going if 0 < trial["iteration"] < trial["iterations"]]):
            return
        done, total = (max(trial[key] for trial in going) for key in ("iteration", "iterations"))
        line, measure = (
            f"round {done:>{len(str(total))}}/{total}  {counted(len(going), 'trial')} left",
            status["measure"],
        )
        if scored := [trial for trial in status["trials"] if trial["score"] is not None]:
            leader = max(scored, key=lambda trial: trial["score"])
            line += (
                f"  trial {leader['number']} leads, with a validation {title_of(measure)} of {_figure(leader, measure)}"
            )
        bars.console.print(line, soft_wrap=True)

    return update


def _state(trial: Result) -> str:
    return str(trial["state"]) + ("" if trial["finished"] else f", at {trial['iteration']} of {trial['iterations']}")


def _figure(trial: Result, key: str) -> str:
    """With the standard deviation of its folds."""
    values = (trial[part][key] for part in ("figures", "spread") if key in trial[part])
    return " ± ".join(format(value, ".2%" if key in SHARES else "#.4g") for value in values) or "-"
