"""Each model's figures on the same samples, and whether each two differ beyond chance."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.copy_sets import connected
from cnn_mr.datasets.source import Rows
from cnn_mr.tasks.intervals import interval
from cnn_mr.tasks.significance import LEVEL, Jackknife, holm, sign_test
from cnn_mr.tasks.task import Counts, Metric, Task

# The jackknife leaves out each of so many parts. More would gain little, and each costs a pass over all counts.
PARTS = 20
ACCURACY = Metric("accuracy", "accuracy", ".2%", "", is_error=False)


class Standing(NamedTuple):
    """It has the `jackknife` of the figure that its task is compared by, or else each group's `right` answers.

    `samples` counts whole pictures, where tiles were scored.
    """

    samples: int
    figures: dict[str, Any]
    jackknife: Jackknife | None
    right: NDArray[np.int64]

    def p_value(self, other: "Standing") -> float:
        if self.jackknife and other.jackknife:
            return self.jackknife.minus(other.jackknife).p_value()
        return sign_test(self.right - other.right)


def metrics_of(task: type[Task] | Task, compared_by: str) -> list[Metric]:
    """Those that a comparison shows, beginning with the one that decides."""
    wanted = dict.fromkeys([compared_by, *task.headline])
    return [metric for key in wanted for metric in (ACCURACY, *task.metrics) if metric.key == key]


def parts_of(task: Task, groups: Rows) -> NDArray[np.uint8]:
    """Each sample's part, counted from 1. A group stays together, and right answers need no parts."""
    return (1 + groups % (1 if task.compared_by == ACCURACY.key else PARTS)).astype(np.uint8)


def standing(task: Task, counts: Sequence[tuple[int, Counts]], right: NDArray[np.int64], samples: int) -> Standing:
    """Each of the `counts` comes with its part."""
    whole, figures = task.figures([own for _, own in counts]), dict[str, Any](accuracy=None, accuracy_interval=None)
    if "correct" in counts[0][1] and (scored := samples - sum(own.get("unscored", 0) for _, own in counts)):
        accuracy = sum(own["correct"] for _, own in counts) / scored
        figures = {"accuracy": accuracy, "accuracy_interval": interval(accuracy, task.trials(scored))}
    if task.compared_by == ACCURACY.key:
        return Standing(samples, figures | {"macro_recall": whole["macro"]["recall"]}, None, right)
    counts = _with_whole_pictures(counts)
    parts = sorted({part for part, _ in counts})
    rests = [task.figures([own for part, own in counts if part != left]) for left in parts if len(parts) > 1]
    each = {
        metric: Jackknife(whole[metric.key], np.array([rest[metric.key] for rest in rests]))
        for metric in metrics_of(task, task.compared_by)
    }
    for metric, figure in each.items():
        figures |= {metric.key: figure.value, f"{metric.key}_interval": _bounds(metric, figure) if rests else None}
    # One group alone is no evidence, and neither are no right answers.
    return Standing(whole.get("samples", samples), figures, next(iter(each.values())) if rests else None, right)


def _with_whole_pictures(counts: Sequence[tuple[int, Counts]]) -> list[tuple[int, Counts]]:
    """Parts that share a picture become one. A data set of very few pictures makes each tile a group of its own."""
    firsts = dict[int, int]()
    links = {(part, firsts.setdefault(int(whole), part)) for part, own in counts for whole in own.get("pictures", ())}
    joined = connected(PARTS + 1, np.array(sorted(links), np.intp).reshape(-1, 2))
    return [(int(joined[part]), own) for part, own in counts]


def _bounds(metric: Metric, figure: Jackknife) -> list[float]:
    low, high = figure.interval()
    return [max(0.0, low), high] if metric.is_error else [low, min(1.0, high)]


def pairs(names: Sequence[str], standings: Sequence[Standing], key: str) -> list[dict[str, Any]]:
    """The best is known only afterwards, so even a look at its pairs alone must allow for all of them."""
    both = list(combinations(zip(names, standings, strict=True), 2))
    p_values = [ours.p_value(theirs) for (_, ours), (_, theirs) in both]
    return [
        {
            "runs": [first, second],
            "difference": theirs.figures[key] - ours.figures[key],
            "p_value": p_value,
            "adjusted_p_value": adjusted,
            "beyond_chance": adjusted < LEVEL,
        }
        for ((first, ours), (second, theirs)), p_value, adjusted in zip(both, p_values, holm(p_values), strict=True)
    ]
