"""A line for each iteration and, on a terminal, a bar."""

import statistics
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from cnn_mr.tasks import task_class
from cnn_mr.tasks.intervals import in_words

Status = dict[str, Any]


class Bars(Progress):
    """On a terminal, one for each thing that is under way. None is drawn before that, where a download has its own."""

    def __init__(self, stderr: Console) -> None:
        columns = SpinnerColumn(), BarColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        super().__init__(
            *columns,
            console=stderr,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not stderr.is_terminal,
        )
        self._rows: dict[str, TaskID] = {}

    def show(self, row: str, text: str, done: int, total: int) -> None:
        """A row that is done goes."""
        if done < total:
            if row not in self._rows:
                self.start()
                self._rows[row] = self.add_task(text, total=total)
            self.update(self._rows[row], description=text, completed=done, total=total)
        elif row in self._rows:
            self.remove_task(self._rows.pop(row))
            if not self._rows:
                self.stop()

    def close(self) -> None:
        if self._rows:
            self.stop()


def training_progress(bars: Bars) -> Callable[[Status], None]:
    started = False

    def update(status: Status) -> None:
        nonlocal started
        done, total = status["iteration"], status["iterations"]
        bars.show("training", f"{done} of {total} iteration{'s' * (total > 1)}", done, total)
        if started:
            bars.console.print(_line(status), soft_wrap=True)
        started = True

    return update


def _line(status: Status) -> str:
    history, total = status["history"], status["iterations"]
    last = history[-1]
    title = f"iteration {last['iteration']:>{len(str(total))}}/{total}"
    parts = [
        title if last["iteration"] else "warm start".ljust(len(title)),
        _epochs(history),
        f"loss {last['loss']:#.4g}",
    ]
    # Each job validates the checkpoint that it started from.
    if len(history) > 1 and history[-2]["validation_loss"] is not None:
        parts.append(_validation(history[-2], task_class(status["kind"]).accuracy_of))
    parts.append(f"{last['samples'] / last['seconds']:,.0f} samples/s")
    if last["iteration"]:
        seconds = statistics.median(record["seconds"] for record in history[-5:] if record["iteration"])
        parts.append(f"{timedelta(seconds=round(seconds * (total - last['iteration'])))} left")
    return "  ".join([*parts, last["backend"]])


def _validation(record: dict[str, Any], accuracy_of: str) -> str:
    if (iou := record["validation_mean_iou"]) is not None:
        return f"validation mean IoU {iou:.4f} (at {record['iteration']})"
    if (accuracy := record["validation_accuracy"]) is None:
        return f"validation loss {record['validation_loss']:#.4g} (at {record['iteration']})"
    samples, recall = record["validation_samples"], record["validation_macro_recall"]
    return (
        f"validation{accuracy_of} {accuracy:.2%} (at {record['iteration']})"
        + (f" of {samples:,} [{in_words(accuracy, samples)}]" if samples else "")
        + ("" if recall is None else f", macro recall {recall:.1%}")
    )


def _epochs(history: list[dict[str, Any]]) -> str:
    """The last iteration's, and the whole run's."""
    last = history[-1]
    epochs = last["epochs"]
    total = epochs * sum(record["samples"] for record in history) / last["samples"]
    return f"{epochs:{'.3g' if epochs < 100 else ',.0f'}} epoch{'s' * (epochs != 1)} ({total:,.1f} in all)"
