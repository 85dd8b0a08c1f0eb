"""Asks the nodes to choose a back end, check GPUs and profile layers. The driver's machine may be of another kind."""

import logging
import sys

from cnn_mr.backends import BACKENDS, Precision
from cnn_mr.backends.backend import EMULATED
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.probe import Node, ProbeJob
from cnn_mr.mapreduce.jobs.profiling import ProfilingJob
from cnn_mr.mapreduce.jobs.self_check import SelfCheckJob
from cnn_mr.mapreduce.parcel import Parcel
from cnn_mr.mapreduce.runners.runner import PROBES, Runner
from cnn_mr.mapreduce.work import CUDA_RUNTIME_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.models import resources
from cnn_mr.runtime.pipeline.costs import Costs
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

COMPILING_THREADS = 16
# For a task that needs a GPU to itself: one that is timed, or whose memory is not estimated.
WHOLE_GPU = sys.maxsize


def ask_nodes(runner: Runner, backend: str, tasks: int, precision: Precision = "float32") -> list[Node]:
    """One answer from each machine that got a task."""
    # It opens a GPU, but puts nothing on it.
    needs = Needs(mapper_mb=INTERPRETER_MB + CUDA_RUNTIME_MB // 3, mapper_uses_storage=False)
    if backend in ("auto", "all", "cuda"):
        needs = needs._replace(gpu_bytes=resources.DEVICE_CONTEXT_BYTES)
    given = {"backend": backend, "precision": precision}
    work = Work(ProbeJob, tasks if runner.is_cluster else 1, None, given, needs, probes=True)
    nodes = sorted((Node(*answer) for _, answer in runner.run(work)), key=repr)
    if len(nodes) != work.mappers:
        raise Error(f"a job of {work.mappers} tasks ended well, but delivered {len(nodes)} answers.")
    return list({repr(node): node for node in nodes}.values())


def fastest_on(nodes: list[Node]) -> str:
    return next(name for name in BACKENDS if all(name in node.usable for node in nodes))


def warn_of_idle_gpus(nodes: list[Node]) -> None:
    """Their owner pays for them, and would otherwise learn only from the speed."""
    causes = {node.host: node.unusable["cuda"] for node in nodes if "cuda" in node.unusable}
    for host in dict.fromkeys(node.host for node in nodes if node.has_gpu and causes):
        cause = causes.get(host) or "every node needs one, and on {}, {}".format(*next(iter(causes.items())))
        log.warning("%s has an NVIDIA GPU that cannot be used, so its CPUs compute instead: %s.", host, cause)


def check_backend_name(name: str) -> None:
    if name != "auto" and name not in BACKENDS:
        raise Error(f"there is no back end called {name}. The choices are: auto, {', '.join(BACKENDS)}.")


def choose_backend(runner: Runner, wanted: str, model: TrainingModel) -> tuple[TrainingModel, str]:
    """The model set to `wanted`, or to the fastest back end that the nodes share, and what that runs on."""
    check_backend_name(wanted)
    runner.stages = model.stages
    nodes = ask_nodes(runner, wanted, min(model.metadata.shards, PROBES), model.recipe.precision)
    runner.node_cores = min(node.cores for node in nodes)
    problems = {name: (node.host, reason) for node in nodes for name, reason in node.unusable.items()}
    if wanted in problems:
        host, reason = problems[wanted]
        raise Error(f"the {wanted} back end cannot run on {host}: {reason}.\nChoose another with --backend.")
    chosen = fastest_on(nodes)
    warn_of_idle_gpus(nodes)
    if chosen == "numpy" and wanted == "auto":
        log.warning("Using the slow numpy back end, because the native one cannot run on %s: %s.", *problems["native"])
    for node in [node for node in nodes if EMULATED in node.usable[chosen]][:1]:
        log.warning("The processor of %s has no bfloat16 instructions, so float32 would be faster there.", node.host)
    parts = max(resources.parts_to_fit(model, node.memory[chosen]) for node in nodes)
    # The split changes the rounding and batch normalisation, so a run keeps its own for as long as that fits.
    if chosen == model.metadata.backend:
        parts = max(parts, model.metadata.batch_parts)
    if parts > 1 and parts != model.metadata.batch_parts:
        log.warning("Taking each batch in %d parts, to fit the GPU's memory.", parts)
    model = model.amended(backend=chosen, batch_parts=parts)
    if memory := nodes[0].memory[chosen]:
        runner.room = resources.tasks_to_fit(model, memory, nodes[0].devices[chosen])
    return model, ", ".join(sorted({node.usable[chosen] for node in nodes}))


def check_gpus(runner: Runner, tasks: int, model: TrainingModel | None = None) -> None:
    """Refuses a GPU whose kernels disagree with the CPU: those of the model's network, or else those of any op."""
    if model and model.metadata.backend != "cuda":
        return
    log.info("Compiling the GPU's kernels, and comparing their results with the CPU's.")
    needs = Needs.to_run(model) if model else Needs(mapper_mb=INTERPRETER_MB + CUDA_RUNTIME_MB)
    needs = needs._replace(useful_threads=COMPILING_THREADS, mapper_uses_storage=False, gpu_bytes=WHOLE_GPU)
    parcel = Parcel.describing(model) if model else None
    for _, fault in runner.run(Work(SelfCheckJob, tasks if runner.is_cluster else 1, needs=needs, model=parcel)):
        if fault:
            raise Error(f"{fault}\nUse --backend native, or try another version of the driver or of CuPy.")


def profiled(runner: Runner, model: TrainingModel) -> TrainingModel:
    """With the pipeline's cuts, if its recipe leaves them to a profile. It is taken once, so noise changes no run."""
    if model.stages == 1 or model.recipe.pipeline.cuts != "profile":
        return model
    needs = Needs.to_run(model)._replace(gpu_bytes=WHOLE_GPU * (model.metadata.backend == "cuda"))
    [(_, costs)] = runner.run(Work(ProfilingJob, 1, needs=needs, model=Parcel.of(model, runner.depot)))
    return model.with_settings(pipeline=model.recipe.pipeline.cut_by(Costs(*costs), model.graph))
