"""Each image is of one class."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.source import MAX_CLASSES, Labels
from cnn_mr.datasets.spool import Spool
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import CrossEntropy, Loss
from cnn_mr.graph.tensors import Shape
from cnn_mr.tasks.confusion import Confusion
from cnn_mr.tasks.task import Answer, Counts, Scores, Task, Verdict


class Classification(Task):
    subject = "classes of images"
    default_recipe, default_loss = "lenet5", CrossEntropy(label_smoothing=0.1)
    max_labels = MAX_CLASSES
    takes_photographs = True

    @classmethod
    def strata(cls, spool: Spool, origin: str) -> Labels:
        if len(spool.classes) < 2:
            raise Error(f"{origin} has only one class ({spool.classes[0]}); training needs at least two.")
        if len(spool.classes) == len(spool.labels) > 20:
            raise Error(
                f"{origin} has another label for each image. Are they row numbers?\n"
                "If they are texts to read, name their column `text`."
            )
        return spool.labels

    @classmethod
    def summary(cls, classes: int, shape: Shape) -> str:
        return f"{classes:,} classes of {shape} images"

    @property
    def best_recipe(self) -> str:
        channels, side = self.inputs.shape.channels, min(self.inputs.shape[1:])
        if side >= 32 and channels == 3:
            return "resnet"
        return "vgg-small" if side >= 24 else "plates" if side >= 4 else "mlp"

    def check_recipe(self, graph: Graph, augmentation: Augmentation) -> None:
        if (output := graph.output) != (self.outputs, 1, 1):
            raise Error(
                f"the last layer ({graph.nodes[-1].name}) gives {output} values, but there are {self.outputs} "
                "classes.\nEnd the network with {type: dense, units: classes}"
                + (", or give `prepare` a column `text`." if output.width > 1 and output.height == 1 else ".")
            )

    def count(self, blocks: Iterable[tuple[Labels, Scores]], beam: int) -> Counts:
        """`cells` has a row (true class, predicted class, samples) for each pair that occurred."""
        pairs = [(labels.astype(np.int64) << 32) + scores.argmax(axis=1) for labels, scores in blocks]
        found, samples = np.unique(np.concatenate([np.empty(0, np.int64), *pairs]), return_counts=True)
        true, predicted = np.divmod(found, 2**32)
        return {"correct": int(samples[true == predicted].sum()), "cells": np.column_stack([true, predicted, samples])}

    def figures(self, counts: Sequence[Counts]) -> dict[str, Any]:
        confusion = Confusion(self.outputs, *np.concatenate([shard["cells"] for shard in counts]).T)
        per_class = confusion.per_class(self.inputs.classes)
        return {"per_class": per_class, "macro": confusion.macro(), "confusion": confusion}

    def answers(self, scores: Scores, loss: Loss, top: int, beam: int) -> list[Answer]:
        probabilities = loss.probabilities(scores)
        classes = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
        chosen = zip(classes.tolist(), np.take_along_axis(probabilities, classes, axis=1).tolist(), strict=True)
        return [([self.inputs.classes[number] for number in numbers], shares) for numbers, shares in chosen]

    def verdicts(self, labels: Labels, scores: Scores, loss: Loss) -> list[Verdict]:
        """The less probability the true class got, the worse."""
        names, rows = self.inputs.classes, zip(labels, scores.argmax(axis=1), loss.probabilities(scores), strict=True)
        return [Verdict(names[true], names[best], float(row[best]), -float(row[true])) for true, best, row in rows]
