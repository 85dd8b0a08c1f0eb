"""What a network makes of a split: its task's figures, and the samples that it gets most wrong."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.models.heat_maps import explained_cut, heat_maps
from cnn_mr.models.inference import require_scored, scored
from cnn_mr.models.model import AnyModel
from cnn_mr.tasks.task import Verdict

MISTAKES = 48


class Example(NamedTuple):
    """`heat` shows what has led to the network's answer."""

    name: str
    image: Images
    verdict: Verdict
    heat: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Outcomes:
    """`samples` counts those that are scored. `mistakes` start with the worst, and `sample` is the best.

    `quantities` are the true and the predicted ones, as [sample][target], if the task has any.
    """

    split: str
    verdicts: list[Verdict]
    samples: int
    accuracy: float | None
    figures: dict[str, Any]
    mistakes: list[Example]
    sample: Example
    quantities: list[NDArray[np.float64]]


def outcomes_on(
    model: AnyModel, dataset: DataSet, names: list[str], split: str, numbers: Labels, seen: NDArray[np.bool_] | None
) -> Outcomes:
    """The data set is on this machine, and `names` are those of the split's samples. The `seen` get only a verdict."""
    is_new = np.ones(len(names), bool) if seen is None else ~seen
    task, readout, counts, verdicts, pairs = model.task, model.readout(), [], list[Verdict](), []
    for shard in dataset.holding(split):
        for targets, scores in scored(model, shard, split, shard.samples(split), numbers):
            new = is_new[len(verdicts) :][: len(targets)]
            with np.errstate(all="ignore"):
                verdicts += task.verdicts(targets, scores, readout)
                counts += [task.count([(targets[new], scores[new])], readout)] if new.any() else []
            if (predicted := task.in_units(scores[new])) is not None:
                pairs.append((task.in_units(targets[new]), predicted))

    def example(row: int) -> Example:
        return Example(names[row], dataset.image(split, row, task.inputs), verdicts[row])

    samples = int(is_new.sum()) - sum(block.get("unscored", 0) for block in counts)
    require_scored(samples, split)
    by_severity = sorted(np.flatnonzero(is_new).tolist(), key=lambda row: -verdicts[row].severity)[:samples]
    wrong = (row for row in by_severity if verdicts[row].true != verdicts[row].predicted)
    mistakes = _with_heat(model, list(map(example, islice(wrong, MISTAKES))))
    accuracy = sum(block["correct"] for block in counts) / samples if "correct" in counts[0] else None
    quantities = [np.concatenate(blocks) for blocks in zip(*pairs, strict=True)]
    best = example(by_severity[-1])
    return Outcomes(split, verdicts, samples, accuracy, task.figures(counts), mistakes, best, quantities)


def _with_heat(model: AnyModel, examples: list[Example]) -> list[Example]:
    severities = [example.verdict.severity for example in examples]
    if not (examples and explained_cut(model.graph) and np.isfinite(severities).all()):
        return examples
    images, readout = [example.image for example in examples], model.readout()
    found = heat_maps(model, images, len(images), lambda scores: model.task.foci(scores, readout))
    heats = (np.max([focus.heat for focus in maps], axis=0) for _, maps in found)
    return [example._replace(heat=heat) for example, heat in zip(examples, heats, strict=True)]
