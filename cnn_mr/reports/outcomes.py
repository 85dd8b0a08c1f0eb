"""What a network makes of a split: its confusion matrix, and the samples that it gets most wrong."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.reports.confusion import Confusion
from cnn_mr.training.decoding import edit_distance
from cnn_mr.training.model import Model

MISTAKES = 48


class Example(NamedTuple):
    name: str
    image: Images
    true: str
    predicted: str
    probability: float


@dataclass(frozen=True)
class Outcomes:
    """`mistakes` start with the one whose true class got the least probability, or the text that needs most edits."""

    split: str
    samples: int
    accuracy: float
    confusion: Confusion | None
    character_error_rate: float | None
    mistakes: list[Example]
    sample: Example


def outcomes_on(model: Model, dataset: DataSet, split: str, numbers: Labels) -> Outcomes:
    """`numbers` gives the network's number for each of the data set's classes."""
    if model.facts.inputs.kind == "texts":
        return _readings(model, dataset, split)
    classes, names = model.facts.inputs.classes, dataset.inputs_of(split)
    with dataset.on_this_machine() as local:
        labels, parts, done = numbers[local.labels(split)], [], 0
        for block in model.predict(local.images(split), len(labels)):
            own, done = labels[done : done + len(block)], done + len(block)
            parts.append((block.argmax(axis=1), block.max(axis=1), block[np.arange(len(block)), own]))
        predicted, probability, of_true = map(np.concatenate, zip(*parts, strict=True))

        def example(row: int) -> Example:
            image = local.image(split, row)
            return Example(names[row], image, classes[labels[row]], classes[predicted[row]], float(probability[row]))

        confusion = Confusion(len(classes), labels, predicted)
        wrong = np.flatnonzero(predicted != labels)
        worst = wrong[np.argsort(of_true[wrong], kind="stable")[:MISTAKES]]
        examples = list(map(example, worst)), example(int((predicted == labels).argmax()))
        return Outcomes(split, len(labels), 1 - len(wrong) / len(labels), confusion, None, *examples)


def _readings(model: Model, dataset: DataSet, split: str) -> Outcomes:
    names = dataset.inputs_of(split)
    with dataset.on_this_machine() as local:
        texts = list(map(dataset.manifest.inputs.spelt, local.labels(split).tolist()))
        read = [(it[0], shares[0]) for it, shares in model.answers(local.images(split), len(texts))]
        edits = np.array([edit_distance(true, it) for true, (it, _) in zip(texts, read, strict=True)])

        def example(row: int) -> Example:
            return Example(names[row], local.image(split, row), texts[row], *read[row])

        worst = [example(row) for row in np.argsort(-edits, kind="stable")[:MISTAKES] if edits[row]]
        figures = float((edits == 0).mean()), None, float(edits.sum() / sum(map(len, texts)))
        return Outcomes(split, len(texts), *figures, worst, example(int(edits.argmin())))
