"""How fitting a new head holds on to what an earlier model knew of the classes that an update has kept."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.augmentation import unaugmented
from cnn_mr.datasets.stream import Block
from cnn_mr.graph.ops.op import Array
from cnn_mr.training.recipe import TrainingModel

# The penalty on moving a kept class's weights, as a multiple of that on a new class's.
PULL = 10.0


def head_arrays(model: TrainingModel) -> dict[str, Array]:
    """Those that have a row for each output."""
    head, arrays = model.graph.head, model.checkpoint.weights.items()
    return {name: rows for name, rows in arrays if name.partition("/")[0] in head and len(rows) == model.task.outputs}


def are_kept(model: TrainingModel) -> NDArray[np.bool_]:
    """For each weight that trains, whether it is still the old model's, for a class that was kept."""
    marks = model.graph.zeros()
    if not model.metadata.history:
        head = head_arrays(model)
        for name, rows in model.graph.named(marks).items():
            if name in head:
                rows[list(model.metadata.kept_outputs)] = 1
    return np.asarray(marks.weights > 0)


def rehearsed(model: TrainingModel, size: int) -> Iterator[Block]:
    """The old model's reference, as samples for a `model` that is only a head.

    The pull on the old weights alone would not stop an added class from taking the pictures of a kept one.
    """
    reference = model.checkpoint.reference
    if not (model.metadata.kept_outputs and reference and reference["embeddings"].shape[1] == model.graph.input.size):
        return
    features = np.asarray(reference["embeddings"]).reshape(-1, *model.graph.input).view(np.uint8)
    for start in range(0, len(features), size):
        labels = np.asarray(reference["classes"])[start : start + size]
        yield Block(None, features[start : start + size].view, np.arange(len(labels)), labels, unaugmented(len(labels)))
