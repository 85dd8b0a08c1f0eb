"""The loss for reading texts."""

from typing import Literal

from cnn_mr.graph.calls import Written
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses.loss import Loss, LossCall
from cnn_mr.graph.tensors import Shape, Tensor


class CtcLoss(LossCall):
    """−log of the probability, under softmax(x), of all the paths through the steps that spell a sample's labels.

    The last class is the blank. A sample's labels are filled up with −1, and it has one entry of `losses`.
    `paths` is scratch memory, with a channel for each label and each blank around them.
    """

    paths: Written[Tensor]


class Ctc(Loss):
    """Connectionist temporal classification (Graves et al. 2006), for texts that are not aligned with the steps."""

    target = "text"

    type: Literal["ctc"] = "ctc"

    def lower(self, operands: LossCall, graph: Graph) -> LossCall:
        [paths] = self.scratch(operands.x.shape)
        return CtcLoss(**vars(operands), paths=Tensor("ctc paths", operands.x.batch, paths))

    def scratch(self, output: Shape) -> list[Shape]:
        return [Shape(2 * output.width + 1, 1, output.width)]

    def terms(self, output: Shape) -> int:
        return 1
