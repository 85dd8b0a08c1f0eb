"""A line for each iteration and, on a terminal, a bar."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

from cnn_mr.tasks import task_class
from cnn_mr.tasks.intervals import in_words

Status = dict[str, Any]


def _bar(stderr: Console) -> Progress:
    columns = SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(
        *columns,
        console=stderr,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not stderr.is_terminal,
    )


@contextmanager
def decoding_progress(stderr: Console) -> Iterator[Callable[[int, int], None]]:
    with _bar(stderr) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def training_progress(stderr: Console) -> Iterator[Callable[[Status], None]]:
    bar = _bar(stderr)
    task, started = bar.add_task("", total=None), False

    def update(status: Status) -> None:
        nonlocal started
        bar.start()  # Not before, where a download has a bar of its own.
        bar.update(task, completed=status["iteration"], total=status["iterations"])
        if started:
            stderr.print(_line(status), soft_wrap=True)
        started = True

    try:
        yield update
    finally:
        if started:
            bar.stop()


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
        pace = statistics.median(record["seconds"] for record in history[-5:] if record["iteration"])
        parts.append(f"{timedelta(seconds=round(pace * (total - last['iteration'])))} left")
    return "  ".join([*parts, last["backend"]])


def _validation(record: dict[str, Any], accuracy_of: str) -> str:
    if (accuracy := record["validation_accuracy"]) is None:
        return f"validation loss {record['validation_loss']:#.4g} (at {record['iteration']})"
    samples = record["validation_samples"]
    return f"validation{accuracy_of} {accuracy:.2%} (at {record['iteration']})" + (
        f" of {samples:,} [{in_words(accuracy, samples)}]" if samples else ""
    )


def _epochs(history: list[dict[str, Any]]) -> str:
    """The last iteration's, and the whole run's. An earlier release's records have only their samples."""
    last = history[-1]
    own = last["epochs"]
    total = own * sum(record["samples"] for record in history) / last["samples"]
    return f"{own:{'.3g' if own < 100 else ',.0f'}} epoch{'s' * (own != 1)} ({total:,.1f} in all)"
