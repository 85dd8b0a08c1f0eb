"""Each character of a running text is predicted from those before it."""

import math
from collections.abc import Iterable

import numpy as np

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.datasets.stream import Block
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import CrossEntropy
from cnn_mr.graph.tensors import Shape
from cnn_mr.tasks.characters import CharacterTask, log_probabilities
from cnn_mr.tasks.task import Counts, Metric, Readout, Scores, Task


class LanguageModelling(CharacterTask):
    """A sample is a window of the text, and is stored as labels alone."""

    subject, takes_images, embeds = "running text", False, False
    trial_noun = "character"
    default_loss = CrossEntropy()
    compared_by = "bits_per_character"
    metrics = (
        Metric(
            compared_by,
            "bits a character",
            ".3f",
            "{bits_per_character:.3f} bits a character, over {characters:,} characters",
        ),
    )

    @classmethod
    def summary(cls, classes: int, shape: Shape) -> str:
        return f"windows of {shape.width:,} characters from an alphabet of {classes:,}"

    def trials(self, samples: int) -> int:
        return samples * self.inputs.shape.width

    def check_recipe(self, graph: Graph, augmentation: Augmentation) -> None:
        super().check_recipe(graph, augmentation)
        for node in graph.nodes:
            if node.op.sees_later_steps(node.input):
                raise Error(f"{node.name} would see later characters, which a language model is to predict.")
        if augmentation != Augmentation():
            raise Error("augmentation is for images, not for a running text.")

    def check_fine_tuning(self, given: Task, checkpoint: object, dataset: object) -> None:
        super().check_fine_tuning(given, checkpoint, dataset)
        if given.inputs.classes != self.inputs.classes:
            raise Error(f"{dataset} has other characters than {checkpoint}, whose every layer depends on them.")

    def batched(self, block: Block, steps: int) -> Block:
        """Each step is shown the character before its own, as a 1 in that channel. The first is shown none."""
        labels = self.targets(block.labels, steps)

        def images() -> Images:
            shown = np.zeros((len(labels), len(self.inputs.classes), 1, steps), np.uint8)
            np.put_along_axis(shown[:, :, 0, 1:], labels[:, None, :-1], 1, axis=1)
            return shown

        return block._replace(key=None, images=images, order=np.arange(len(labels)), labels=labels)

    def count(self, blocks: Iterable[tuple[Labels, Scores]], readout: Readout) -> Counts:
        """A window is correct by the share of its characters that were predicted. Their cost is in bits."""
        correct, characters, cost = 0.0, 0, 0.0
        for labels, scores in blocks:
            logs, characters = log_probabilities(scores), characters + labels.size
            correct += int((logs.argmax(axis=2) == labels).sum()) / labels.shape[1]
            cost -= float(np.take_along_axis(logs, labels[..., None], axis=2).sum()) / math.log(2)
        return {"correct": correct, "characters": characters, "cost": cost}

    def _check_shape(self, given: Shape, checkpoint: object, dataset: object) -> None:
        if given.width != (width := self.inputs.shape.width):
            raise Error(
                f"{dataset} has windows of {given.width} characters, but {checkpoint} takes {width}.\n"
                f"Prepare it with --window {width}."
            )
