"""Judges a network's features by a ridge regression, which is scored on pictures that it was not fitted to."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.source import Images
from cnn_mr.errors import Error
from cnn_mr.models import inference
from cnn_mr.models.embeddings import cut_before_head
from cnn_mr.models.model import AnyModel

MOST_FEATURES = 4096


def features_of(model: AnyModel, images: Iterable[Images], samples: int) -> NDArray[np.float32]:
    """What its head is given, as [sample][feature]. If those are very many, neighbours are added up."""
    try:
        trunk = model.half(cut_before_head(model.graph), 0)
    except Error:  # It is all head.
        trunk = model
    size = trunk.graph.output.size
    starts = np.arange(0, size, -(-size // MOST_FEATURES))
    blocks = (block.reshape(len(block), size) for block in inference.outputs(trunk, images, trunk.scorer(samples)))
    summed = [np.add.reduceat(np.nan_to_num(block, posinf=0, neginf=0), starts, axis=1) for block in blocks]
    return np.concatenate(summed)
