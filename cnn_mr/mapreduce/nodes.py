"""Chooses the back end, and profiles layers, by asking the nodes. The driver's own machine may be of another kind."""

import logging

from cnn_mr.backends import BACKENDS
from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import files_for
from cnn_mr.mapreduce.jobs.probe import Node, ProbeJob
from cnn_mr.mapreduce.jobs.profiling import ProfilingJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import CUDA_RUNTIME_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.training.model import Model
from cnn_mr.training.pipeline.costs import Costs

log = logging.getLogger(__name__)

# MapReduce cannot address nodes. A few tasks sample a cluster, and more would make every run wait.
PROBES = 4


def ask_nodes(runner: Runner, backend: str, tasks: int) -> list[Node]:
    """One answer from each machine that got a task."""
    needs = Needs(mapper_mb=INTERPRETER_MB + CUDA_RUNTIME_MB // 3)  # It opens a GPU, but puts nothing on it.
    work = Work(ProbeJob, None, tasks if runner.is_cluster else 1, {"backend": backend}, needs)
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


def choose_backend(runner: Runner, wanted: str, checkpoint: Checkpoint) -> tuple[Checkpoint, str]:
    """The checkpoint set to `wanted`, or to the fastest back end that the nodes share, and what that runs on."""
    check_backend_name(wanted)
    runner.stages = Model(checkpoint).recipe.pipeline.stages
    nodes = ask_nodes(runner, wanted, min(checkpoint.facts.shards, PROBES))
    problems = {name: (node.host, reason) for node in nodes for name, reason in node.unusable.items()}
    if wanted in problems:
        host, reason = problems[wanted]
        raise Error(f"the {wanted} back end cannot run on {host}: {reason}.\nChoose another with --backend.")
    chosen = fastest_on(nodes)
    warn_of_idle_gpus(nodes)
    if chosen == "numpy" and wanted == "auto":
        log.warning("Using the slow numpy back end, because the native one cannot run on %s: %s.", *problems["native"])
    parts = max(Model(checkpoint).parts_to_fit(node.memory[chosen]) for node in nodes)
    # The split changes the rounding, so a run keeps its own for as long as that fits.
    if chosen == checkpoint.facts.backend:
        parts = max(parts, checkpoint.facts.batch_parts)
    if parts > 1 and parts != checkpoint.facts.batch_parts:
        log.warning("Taking each batch in %d parts, to fit the GPU's memory.", parts)
    checkpoint = checkpoint.amended(backend=chosen, batch_parts=parts)
    if memory := nodes[0].memory[chosen]:
        runner.room = Model(checkpoint).tasks_to_fit(memory, nodes[0].devices[chosen])
    return checkpoint, ", ".join(sorted({it.usable[chosen] for it in nodes}))


def profiled(runner: Runner, checkpoint: Checkpoint) -> Checkpoint:
    """With the pipeline's cuts, if its recipe leaves them to a profile. It is taken once, so noise changes no run."""
    model = Model(checkpoint)
    if model.recipe.pipeline.stages == 1 or model.recipe.pipeline.cuts != "profile":
        return checkpoint
    [(_, costs)] = runner.run(Work(ProfilingJob, None, 1, files_for(checkpoint), Needs.of(model)))
    pipeline = model.recipe.pipeline.cut_by(Costs(*costs), model.network)
    return checkpoint.amended(recipe=model.recipe.with_pipeline(pipeline).fields())
