"""A mapper returns its shard's exact gradient, so the reducer has the whole training set's."""

from cnn_mr.descriptions import Description
from cnn_mr.graph.plan import Goal
from cnn_mr.training.methods.method import Assignment, LocalUpdate, Method
from cnn_mr.training.optimizers import AnyOptimizer
from cnn_mr.training.optimizers.lbfgs import Lbfgs
from cnn_mr.training.optimizers.optimizer import Optimizer


class FullBatchSettings(Description):
    optimizer: AnyOptimizer = Lbfgs()


class FullBatch(Method[FullBatchSettings]):
    section, goal = "full_batch", Goal.DIFFERENTIATE
    learning_rate_key = "full_batch.optimizer.learning_rate"

    def local_update(self, work: Assignment) -> LocalUpdate:
        blocks = work.loader.in_order("train", work.executor.block_size)
        return LocalUpdate(*work.executor.differentiate(work.values, work.batched(blocks)))

    def optimizer(self) -> Optimizer:
        return self.settings.optimizer
