"""Compares a node's GPU with its CPU: on the kernels of the model's network, or without a model on every op."""

import logging
import math
import platform
from contextlib import suppress
from itertools import repeat
from typing import get_args

from cnn_mr.backends import CudaBackend, Precision, Unavailable
from cnn_mr.checkpoints.checkpoint import Metadata
from cnn_mr.errors import Error
from cnn_mr.graph.plan import Plan
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.work import CUDA_RUNTIME_MB, INTERPRETER_MB, WHOLE_GPU, Needs, Work
from cnn_mr.models.resources import samples_to_fit
from cnn_mr.runtime.self_check import fault_in_any_op, fault_in_split_batches, fault_in_training
from cnn_mr.tasks import task_for
from cnn_mr.training.recipe import Recipe, TrainingModel

log = logging.getLogger(__name__)

COMPILING_THREADS = 16


class SelfCheckJob(MapJob[None, None, str | None]):
    def map(self, _: None) -> str | None:
        """The first fault."""
        if self.context.models:
            recipe, metadata = self.context.models[0].described()
            gpu = CudaBackend(self.threads).suited_to(recipe.precision)
            return _described(gpu, _fault_in_the_model(gpu, recipe, metadata))
        with suppress(Unavailable):  # Some nodes may have no GPU, and some GPUs have no bfloat16.
            for precision in get_args(Precision):
                gpu = CudaBackend(self.threads).suited_to(precision)
                if fault := fault_in_any_op(gpu):
                    return _described(gpu, fault)
        return None


def _fault_in_the_model(gpu: CudaBackend, recipe: Recipe, metadata: Metadata) -> str | None:
    """With as many samples as go through a kernel together, or fewer if a whole pipeline would then not fit."""
    graph = recipe.graph(task_for(metadata.inputs))
    batch = recipe.pipeline.normalised_batch(recipe.batch, recipe.chosen_method.goal)
    plan = Plan(graph, recipe.loss, math.ceil(batch / metadata.batch_parts), steps=1)
    plan = Plan(graph, recipe.loss, min(plan.batch, samples_to_fit(plan, gpu.precision, gpu.memory())), steps=1)
    return fault_in_training(gpu, plan) or (fault_in_split_batches(gpu) if metadata.batch_parts > 1 else None)


def _described(gpu: CudaBackend, fault: str | None) -> str | None:
    where = f"the {gpu.describe()} of {platform.node()} computes wrongly in {gpu.precision}"
    return fault and f"{where}: {fault}.\nIt has {gpu.versions()}."


def check_gpus(runner: Runner, tasks: int, model: TrainingModel | None = None) -> None:
    """Refuses a GPU whose kernels disagree with the CPU: those of the model's network, or else those of any op."""
    if model and model.metadata.backend != "cuda":
        return
    log.info("Compiling the GPU's kernels, and comparing their results with the CPU's.")
    needs = Needs.to_run(model) if model else Needs(mapper_mb=INTERPRETER_MB + CUDA_RUNTIME_MB)
    needs = needs._replace(useful_threads=COMPILING_THREADS, mapper_uses_storage=False, gpu_bytes=WHOLE_GPU)
    models = [ShippedModel.describing(model)] if model else []
    faults = runner.run(Work(SelfCheckJob, None, repeat(None), tasks if runner.is_cluster else 1, needs, models))
    if fault := next(filter(None, faults), None):
        raise Error(f"{fault}\nUse --backend native, or try another version of the driver or of CuPy.")
