"""Everything that decides a run's weights, besides the data and the back end."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.manifest import Inputs, Kind, Manifest
from cnn_mr.network.description import Count, Description, Positive, UserClass, Whole
from cnn_mr.network.layers import AnyLayer
from cnn_mr.network.losses import AnyLoss, CrossEntropy, Ctc
from cnn_mr.network.network import Network
from cnn_mr.network.plan import Plan, Task
from cnn_mr.training.methods import FullBatch, LocalSgd
from cnn_mr.training.pipeline.settings import Pipeline
from cnn_mr.training.stopping import Stop

_FEW, _MANY = {"iterations": 10, "patience": 10}, {"iterations": 200, "patience": 30}

_DEFAULT_LOSS: dict[Kind, AnyLoss] = {
    "classes": CrossEntropy(label_smoothing=0.1),
    "texts": Ctc(),
    "language": CrossEntropy(),
}


class Recipe(Description):
    layers: tuple[AnyLayer, ...] = Field(min_length=1, max_length=1000)
    loss: AnyLoss = _DEFAULT_LOSS["classes"]
    method: Literal["local-sgd", "ring", "full-batch"] = "local-sgd"
    truncate: Annotated[Positive, Field(le=1)] | None = None
    batch: Annotated[Count, Field(le=65536)] = 32
    seed: Whole = 0
    augmentation: Augmentation = Augmentation()
    local_sgd: LocalSgd = LocalSgd()
    full_batch: FullBatch = FullBatch()
    pipeline: Pipeline = Pipeline()
    stop: Stop = Stop()

    @property
    def takes_local_steps(self) -> bool:
        return self.method != "full-batch"

    @property
    def chosen_method(self) -> LocalSgd | FullBatch:
        return self.local_sgd if self.takes_local_steps else self.full_batch

    @property
    def has_warm_start(self) -> bool:
        return self.takes_local_steps and self.local_sgd.warm_start != 0

    @property
    def task(self) -> Task:
        return Task.TRAIN if self.takes_local_steps else Task.DIFFERENTIATE

    def plan(self, network: Network) -> Plan:
        """For one batch."""
        return Plan(network, self.loss, self.batch, steps=1)

    def network(self, inputs: Inputs) -> Network:
        return Network(self.layers, inputs.shape, inputs.outputs, stepwise=inputs.kind != "classes")

    def for_kind(self, kind: Kind) -> "Recipe":
        """With the loss that this kind of data needs, unless it names one."""
        return self if "loss" in self.model_fields_set else self.model_copy(update={"loss": _DEFAULT_LOSS[kind]})

    def resolved(self, manifest: Manifest) -> "Recipe":
        """With a value for every `auto` and percentage, so that a later release's defaults cannot change a run."""
        stop, shards = self.stop.filled_in(**(_FEW if self.takes_local_steps else _MANY)), len(manifest.shards)
        local_sgd = self.local_sgd.resolved(shards, math.ceil(manifest.samples("train") / shards / self.batch))
        loss = self.loss.resolved(dict(zip(manifest.inputs.classes, manifest.class_counts["train"], strict=True)))
        augmentation = self.augmentation.resolved(manifest.inputs.shape)
        return self.model_copy(
            update={"local_sgd": local_sgd, "stop": stop, "loss": loss, "augmentation": augmentation}
        )

    def with_pipeline(self, pipeline: Pipeline) -> "Recipe":
        return self.model_copy(update={"pipeline": pipeline})

    def user_modules(self, with_loss: bool = True) -> list[str]:
        named = [*self.layers, *([self.loss] if with_loss else [])]
        return list(dict.fromkeys(it.module for it in named if isinstance(it, UserClass)))

    def fields(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
