"""A mapper returns its shard's exact gradient, so the reducer has the whole training set's."""

from types import MappingProxyType
from typing import Any, Self

from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.plan import Goal
from cnn_mr.runtime.executor import Tally
from cnn_mr.training.methods.method import Assignment, Method, Settings
from cnn_mr.training.optimizers import AnyOptimizer
from cnn_mr.training.optimizers.adam import Adam
from cnn_mr.training.optimizers.lbfgs import Lbfgs
from cnn_mr.training.optimizers.optimizer import Optimizer


class FullBatchSettings(Settings):
    optimizer: AnyOptimizer = Lbfgs()

    def for_lossy_codec(self) -> Self:
        return self if "optimizer" in self.model_fields_set else self.changed(optimizer=Adam())

    def transferable(self) -> dict[str, Any]:
        return {} if self.fields() == FullBatchSettings().fields() else self.fields()


class FullBatch(Method[FullBatchSettings]):
    section, goal = "full_batch", Goal.DIFFERENTIATE
    learning_rate_key = "full_batch.optimizer.learning_rate"
    default_stop = MappingProxyType({"iterations": 200, "patience": 30})

    def local_update(self, work: Assignment) -> tuple[Array, Tally]:
        blocks = work.loader.in_order("train", work.executor.block_size)
        return work.executor.differentiate(work.values, work.batched(blocks))

    def optimizer(self) -> Optimizer:
        return self.settings.optimizer
