"""Compares a node's GPU with its CPU: on the kernels of the model's network, or without a model on every op."""

import math
import platform
from contextlib import suppress
from typing import get_args

from cnn_mr.backends import CudaBackend, Precision, Unavailable
from cnn_mr.graph.plan import Plan
from cnn_mr.mapreduce.jobs.base import Job, Pairs
from cnn_mr.models.resources import samples_to_fit
from cnn_mr.runtime.self_check import fault_in_any_op, fault_in_split_batches, fault_in_training
from cnn_mr.tasks import task_for


class SelfCheckJob(Job):
    def mapper(self, number: int, _: None) -> Pairs:
        if self.given["model"]:
            gpu = CudaBackend(self.threads).suited_to(self.parcel.described()[0].precision)
            yield "fault", _described(gpu, self._fault_in_the_model(gpu))
            return
        with suppress(Unavailable):  # Some nodes may have no GPU, and some GPUs have no bfloat16.
            for precision in get_args(Precision):
                gpu = CudaBackend(self.threads).suited_to(precision)
                yield "fault", _described(gpu, fault_in_any_op(gpu))

    def _fault_in_the_model(self, gpu: CudaBackend) -> str | None:
        """With as many samples as go through a kernel together, or fewer if a whole pipeline would then not fit."""
        recipe, metadata = self.parcel.described()
        graph = recipe.graph(task_for(metadata.inputs))
        batch = recipe.pipeline.normalised_batch(recipe.batch, recipe.chosen_method.goal)
        plan = Plan(graph, recipe.loss, math.ceil(batch / metadata.batch_parts), steps=1)
        plan = Plan(graph, recipe.loss, min(plan.batch, samples_to_fit(plan, gpu.precision, gpu.memory())), steps=1)
        return fault_in_training(gpu, plan) or (fault_in_split_batches(gpu) if metadata.batch_parts > 1 else None)


def _described(gpu: CudaBackend, fault: str | None) -> str | None:
    where = f"the {gpu.describe()} of {platform.node()} computes wrongly in {gpu.precision}"
    return fault and f"{where}: {fault}.\nIt has {gpu.versions()}."


if __name__ == "__main__":
    SelfCheckJob.run()
