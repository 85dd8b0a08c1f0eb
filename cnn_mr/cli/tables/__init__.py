"""The commands' results, for people."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table

from cnn_mr.datasets.levels import levels_in_words
from cnn_mr.graph.tensors import Shape
from cnn_mr.tasks import TASKS, task_class
from cnn_mr.tasks.intervals import in_words
from cnn_mr.tasks.task import Metric
from cnn_mr.text import printable

Result = dict[str, Any]
Parts = Iterator[RenderableType]


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1) -> Table:
    """The first `words` columns are aligned left."""
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for number, header in enumerate(headers):
        made.add_column(printable(header), justify="left" if number < words else "right", overflow="fold")
    for row in rows:
        made.add_row(*map(printable, row))
    return made


def figure(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def shape(sides: Sequence[int]) -> str:
    return "×".join(map(str, sides))


def inputs(result: Result) -> str:
    return task_class(result["kind"]).summary(len(result["classes"]), Shape(*result["shape"]))


def levels(result: Result) -> Parts:
    if words := levels_in_words(result):
        yield f"taking {words}"


def metrics_in(figures: Result) -> list[Metric]:
    """Those of the tasks' own figures that are there."""
    return list(
        {metric.key: metric for task in TASKS.values() for metric in task.metrics if metric.key in figures}.values()
    )


def accuracy_in_words(accuracy: float, samples: int | None, noun: str, between: str = "") -> str:
    """A run may not have stored the number of samples."""
    if not samples:
        return f"{accuracy:.2%}"
    return f"{accuracy:.2%} on {counted(samples, noun)}{between}, 95% interval {in_words(accuracy, samples)}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
