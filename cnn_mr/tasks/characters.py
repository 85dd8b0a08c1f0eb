"""What the tasks share whose classes are characters, and whose networks score them at each of several steps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.numpy.kernels.losses import log_softmax
from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.manifest import NO_LABEL
from cnn_mr.datasets.source import Labels
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.tasks.task import Counts, Scores, Task


class CharacterTask(Task):
    """Its counts have `characters` and their total `cost`, and its one metric is the cost of a character."""

    label_noun = "character"
    takes_photographs = False

    def check_recipe(self, graph: Graph, augmentation: Augmentation) -> None:
        if graph.output[:2] != (self.outputs, 1) or graph.output.width == 1:
            raise Error(
                f"the last layer ({graph.nodes[-1].name}) gives {graph.output} values, but text needs {self.outputs} "
                "at each of several steps.\n"
                "End the network with {type: step_dense, units: classes}, as the recipe crnn does."
            )

    def targets(self, labels: Labels, steps: int) -> Labels:
        """Each sample gets one label for each step."""
        targets = np.full((len(labels), steps), NO_LABEL, np.int32)
        targets[:, : labels.shape[1]] = labels[:, :steps]
        return targets

    def figures(self, counts: Sequence[Counts]) -> dict[str, Any]:
        characters, cost = sum(shard["characters"] for shard in counts), math.fsum(shard["cost"] for shard in counts)
        return {self.metrics[0].key: cost / characters, "characters": characters}

    def _called(self, label: str) -> str:
        return f"{self.label_noun} {label!r}"


def log_probabilities(scores: Scores) -> NDArray[np.float64]:
    """As [sample][step][class]."""
    return log_softmax(scores.mT.astype(np.float64))
