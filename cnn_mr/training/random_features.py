"""A layer of random filters. It judges pictures where no pretrained network may be fetched (Coates et al. 2011)."""

import numpy as np

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.models.model import model_from
from cnn_mr.randomness import Draws, Purpose
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import parse_recipe

FILTERS, SIZE, CELLS, LONGEST_SIDE = 112, 5, 3, 64
# The filters that respond to colours. The others sum to zero, and respond to edges.
COLOUR_FILTERS = 8


def random_features(model: TrainingModel) -> TrainingModel:
    """For the same pictures. Each filter's responses are averaged over the cells of a coarse grid."""
    inputs = model.metadata.inputs
    channels, height, width = inputs.shape
    shape = inputs.shape._replace(height=min(height, LONGEST_SIDE), width=min(width, LONGEST_SIDE))
    if shape != inputs.shape:
        inputs = inputs.changed(shape=shape, resizing=inputs.resizing or Resizing())
    layers = [
        {"type": "conv", "channels": FILTERS, "size": SIZE, "padding": "same"},
        "relu",
        {"type": "average_pool", "size": [-(-side // CELLS) for side in shape[1:]], "ceil_mode": True},
        {"type": "dense", "units": 1},
    ]
    recipe = parse_recipe({"layers": layers, "batch": 16}, "the random features")
    graph = recipe.graph(model.with_inputs(inputs).task)
    weights = graph.named(graph.zeros())
    drawn = Draws(0, Purpose.INITIAL_WEIGHTS).integers(100, FILTERS * channels * SIZE**2).reshape(FILTERS, channels, -1)
    drawn *= SIZE**2
    drawn[COLOUR_FILTERS:] -= drawn[COLOUR_FILTERS:].sum(axis=2, keepdims=True) // SIZE**2
    filters = weights[f"{graph.nodes[0].name}/weight"]
    filters[...] = np.float32(2**-13) * drawn.reshape(filters.shape)
    metadata = model.metadata.changed(inputs=inputs, recipe=recipe.fields(), code={})
    return model_from(Checkpoint(metadata, weights), recipe)
