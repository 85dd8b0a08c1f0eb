"""The loss for masks. Its kernels enlarge the scores as they go, so no score map of the picture's size is stored."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from cnn_mr.descriptions import NonNegative
from cnn_mr.errors import Error
from cnn_mr.graph.calls import Call
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses.class_weights import ClassWeighted, Given, KeysAsText
from cnn_mr.graph.losses.loss import LossCall, Stored
from cnn_mr.graph.tensors import Shape, Tensor, Vector

# The label of a pixel that has no loss and no gradient.
IGNORED = 255
# With `alpha: root`, no class weighs more than this many times the commonest.
MOST_ROOT_WEIGHT = 20.0


class PixelCrossEntropyLoss(LossCall):
    """p = softmax(x, enlarged bilinearly by `factor`). `labels` has a byte for each pixel, and t is its one-hot.

    A sample has one entry of `losses`: (−Σ alpha[label] log p[label] + dice × labelled pixels × D) / all pixels.
    D is the mean of 1 − (2 Σ p t + 1) / (Σ p + Σ t + 1) over the classes that the sample has.
    The sums leave out the pixels whose label is no class, as `IGNORED` is.
    """

    alpha: Vector
    factor: int
    dice: float


class StoreClasses(Call):
    """Each pixel's byte of `classes` gets the first of the largest channels of x, enlarged bilinearly by `factor`."""

    cursor: Vector
    x: Tensor
    classes: Vector
    factor: int


class PixelCrossEntropy(ClassWeighted):
    """Softmax cross-entropy for each pixel, and `dice` times each sample's soft Dice loss (Milletari et al. 2016)."""

    target = "mask"

    type: Literal["pixel_cross_entropy"] = "pixel_cross_entropy"
    alpha: Annotated[Given | Literal["balanced", "root"], KeysAsText] = 1.0  # type: ignore[assignment]
    dice: Annotated[NonNegative, Field(le=1000)] = 0.0

    def lower(self, operands: LossCall, graph: Graph) -> LossCall:
        [alpha] = self.constants()
        return PixelCrossEntropyLoss(**vars(operands), alpha=alpha, factor=self.factor(graph), dice=float(self.dice))

    def labels(self, samples: int, graph: Graph) -> Vector:
        return Vector("masks", samples * graph.input.area, "uint8")

    def terms(self, output: Shape) -> int:
        return 1

    def stored(self, graph: Graph) -> Stored:
        """Each pixel's class, as [row][column]. A trunk still gives its features."""
        return super().stored(graph) if graph.gives_features else Stored(graph.input[1:], "uint8")

    def store(self, cursor: Vector, x: Tensor, scores: Vector, graph: Graph) -> Call:
        if graph.gives_features:
            return super().store(cursor, x, scores, graph)
        return StoreClasses(cursor, x, scores, self.factor(graph))

    @property
    def follows_class_shares(self) -> bool:
        return False

    def factor(self, graph: Graph) -> int:
        """How many times as high and wide the picture is as its scores. Refuses a network that cannot give masks."""
        picture, output = graph.input, graph.output
        if graph.takes_features or graph.gives_features:
            raise Error("a mask needs the whole network, from the picture to the scores, and this is a part of one.")
        factor = picture.height // output.height
        if picture[1:] != (factor * output.height, factor * output.width):
            raise Error(
                f"the network gives {output.height}×{output.width} scores for {picture.height}×{picture.width} "
                "pictures, but a mask needs the picture to be a whole number of times as high and as wide.\n"
                "Give the layers `padding: same`, and use a size that their strides divide."
            )
        if output.channels > IGNORED:
            raise Error(f"the network gives {output.channels} classes, but a mask has room for {IGNORED}.")
        return factor

    def _from_counts(self, counts: Sequence[int]) -> tuple[float, ...]:
        """`root` is in proportion to 1 / √count, up to a limit, and the mean over the pixels stays 1."""
        if self.alpha != "root":
            return super()._from_counts(counts)
        most = max(counts)
        weights = [min(math.sqrt(most / count), MOST_ROOT_WEIGHT) if count else 1.0 for count in counts]
        mean = math.fsum(weight * count for weight, count in zip(weights, counts, strict=True)) / sum(counts)
        return tuple(weight / mean for weight in weights)
