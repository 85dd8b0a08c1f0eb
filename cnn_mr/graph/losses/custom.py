"""A user's own loss, in NumPy."""

from typing import Literal

from cnn_mr.descriptions import UserClass
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses.loss import Loss, LossCall


class CustomLossCall(LossCall):
    on_host = True

    code: UserClass


class CustomLoss(UserClass, Loss):
    type: Literal["custom"] = "custom"

    def lower(self, operands: LossCall, graph: Graph) -> LossCall:
        return CustomLossCall(**vars(operands), code=self)

    @property
    def follows_class_shares(self) -> bool:
        return False
