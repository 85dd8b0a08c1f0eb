"""What a network makes of a split: its task's figures, and the samples that it gets most wrong."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.models.inference import outputs
from cnn_mr.models.model import AnyModel
from cnn_mr.tasks.task import Verdict

MISTAKES = 48


class Example(NamedTuple):
    name: str
    image: Images
    true: str
    predicted: str
    probability: float


@dataclass(frozen=True)
class Outcomes:
    """`mistakes` start with the worst. `sample` is one that the network gets right, if there is any."""

    split: str
    samples: int
    accuracy: float
    figures: dict[str, Any]
    mistakes: list[Example]
    sample: Example


def outcomes_on(model: AnyModel, dataset: DataSet, split: str, numbers: Labels) -> Outcomes:
    """`numbers` gives the network's number for each of the data set's classes."""
    task, names, counts, verdicts = model.task, dataset.inputs_of(split), [], list[Verdict]()
    with dataset.on_this_machine() as local:
        labels = numbers[local.labels(split)]
        for scores in outputs(model, local.images(split, task.inputs), model.scorer(len(labels))):
            own = labels[len(verdicts) :][: len(scores)]
            with np.errstate(all="ignore"):
                counts.append(task.count([(own, scores)], beam=1))
                verdicts += task.verdicts(own, scores, model.recipe.loss)

        def example(row: int) -> Example:
            return Example(names[row], local.image(split, row, task.inputs), *verdicts[row][:3])

        right = np.array([verdict.true == verdict.predicted for verdict in verdicts])
        worst = sorted(np.flatnonzero(~right).tolist(), key=lambda row: -verdicts[row].severity)[:MISTAKES]
        examples = list(map(example, worst)), example(int(right.argmax()))
        return Outcomes(split, len(labels), float(right.mean()), task.figures(counts), *examples)
