"""The part of a recipe that says what the network is, and how it is run."""

from typing import Annotated, Literal

from pydantic import Field

from cnn_mr.backends import Precision
from cnn_mr.descriptions import Count, Description
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import AnyLoss
from cnn_mr.graph.ops import AnyLayer
from cnn_mr.runtime.pipeline.settings import Pipeline
from cnn_mr.tasks.classification import Classification
from cnn_mr.tasks.task import Task


class NetworkRecipe(Description):
    """`freeze` names a layer that does not train, with all that feeds it, or is `all` for all but the head.

    With `statistics: frozen`, batch normalisation keeps its running statistics, and training uses them.
    With `precision: bfloat16`, convolutions round what they multiply.
    With `rebalance`, a run ends by favouring rare classes, or by fitting tags' thresholds, where that gains.
    """

    layers: tuple[AnyLayer, ...] = Field(min_length=1, max_length=5000)
    loss: AnyLoss = Classification.default_loss
    rebalance: bool = True
    freeze: str | None = None
    statistics: Literal["live", "frozen"] = "live"
    batch: Annotated[Count, Field(le=65536)] = 32
    precision: Precision = "float32"
    pipeline: Pipeline = Pipeline()

    def graph(self, task: Task) -> Graph:
        return Graph(self.layers, task.inputs.shape, task.outputs, self.freeze, self.statistics == "frozen")

    def user_modules(self, with_loss: bool = True) -> list[str]:
        modules = [module for layer in self.layers for module in layer.user_modules()]
        return list(dict.fromkeys(modules + (self.loss.user_modules() if with_loss else [])))
