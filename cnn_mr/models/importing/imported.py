"""What every importer produces."""

from typing import Any, NamedTuple

from cnn_mr.checkpoints.checkpoint import Expectation
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.graph.ops.op import Array

# For a network of which nothing is known.
PERHAPS_THROUGH_ONNX = (
    "cnn-mr cannot run transformers. A convolutional classifier can be given as a file from torch.onnx.export, "
    "if it has only the layers that docs/reference/limits.md lists."
)
# In the metadata of our own ONNX files, where what follows the last layer is more than a softmax.
READOUT = "readout"
# The names of their output.
PROBABILITIES, QUANTITIES = "probabilities", "values"
# Their first node's name begins so, and goes on as their `preprocessing`. Tools that drop metadata keep the names.
FIRST_NODE = "input/after "
# And so does the last node's with their `loss` and `thresholds`.
LAST_NODE = f"{PROBABILITIES}/read by "


class Imported(NamedTuple):
    """`layers` are as in a recipe, and `arrays` as in a checkpoint: by names such as `ID/weight`.

    An array may have any shape with the right number of values. `loss` is as in a recipe, and turns the last layer's
    outputs into probabilities.
    """

    layers: list[dict[str, Any]]
    arrays: dict[str, Array]
    inputs: Inputs
    loss: str | dict[str, Any] = "cross_entropy"
    temperature: float | None = None
    expectation: Expectation | None = None
    shifts: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()


def numbered_classes(count: int) -> tuple[str, ...]:
    """For a model that names none."""
    return tuple(map(str, range(count)))
