"""Asks the nodes which back ends they can run, and chooses one. The driver's machine may be of another kind."""

import logging
import platform
from itertools import repeat
from typing import NamedTuple

from cnn_mr.backends import BACKENDS, Precision, Unavailable
from cnn_mr.backends.backend import EMULATED
from cnn_mr.backends.cuda import hardware
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.machine import Node, usable_cores
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import CUDA_RUNTIME_MB, INTERPRETER_MB, PROBES, Needs, Work
from cnn_mr.models import resources
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)


class Probe(NamedTuple):
    """`backend` is one's name, or `auto` for those worth trying, or `all`."""

    backend: str
    precision: Precision = "float32"


class ProbeJob(MapJob[Probe, None, Node]):
    def map(self, _: None) -> Node:
        wanted, precision = self.given
        node = Node(
            platform.node(), platform.python_version(), usable_cores(), hardware.has_nvidia_device(), {}, {}, {}, {}
        )
        names = list(BACKENDS) if wanted in ("auto", "all") else [wanted]
        if wanted == "auto" and not (node.has_gpu or hardware.has_driver()):
            node.unusable["cuda"] = "it has no NVIDIA GPU"
        for name in (name for name in names if name not in node.unusable):
            try:
                backend = BACKENDS[name]().suited_to(precision)
                node.usable[name], node.memory[name] = backend.describe(), backend.memory()
                node.devices[name] = backend.devices()
            except Unavailable as error:
                node.unusable[name] = error.reason
        return node


def ask_nodes(runner: Runner, probe: Probe, tasks: int, stages: int = 1) -> list[Node]:
    """One answer from each machine that got a task. Those ask for the cores that so many `stages` will."""
    # It opens a GPU, but puts nothing on it.
    needs = Needs(mapper_mb=INTERPRETER_MB + CUDA_RUNTIME_MB // 3, mapper_uses_storage=False, stages=stages)
    if probe.backend in ("auto", "all", "cuda"):
        needs = needs._replace(gpu_bytes=resources.DEVICE_CONTEXT_BYTES)
    nodes = runner.run(Work(ProbeJob, probe, repeat(None), tasks if runner.is_cluster else 1, needs, probes=True))
    return list({repr(node): node for node in sorted(nodes, key=repr)}.values())


def fastest_on(nodes: list[Node]) -> str:
    return next(name for name in BACKENDS if all(name in node.usable for node in nodes))


def warn_of_idle_gpus(nodes: list[Node]) -> None:
    """Their owner pays for them, and would otherwise learn only from the speed."""
    causes = {node.host: node.unusable["cuda"] for node in nodes if "cuda" in node.unusable}
    for host in dict.fromkeys(node.host for node in nodes if node.has_gpu and causes):
        cause = causes.get(host) or "every node needs one, and on {}, {}".format(*next(iter(causes.items())))
        log.warning("%s has an NVIDIA GPU that cannot be used, so its CPUs compute instead: %s.", host, cause)


class Hardware(NamedTuple):
    """A back end, and the nodes that are to run it."""

    backend: str
    nodes: list[Node]

    def __str__(self) -> str:
        return ", ".join(sorted({node.usable[self.backend] for node in self.nodes}))

    def fitted(self, model: TrainingModel) -> TrainingModel:
        parts = max(resources.parts_to_fit(model, node.memory[self.backend]) for node in self.nodes)
        # The split changes the rounding and batch normalisation, so a run keeps its own for as long as that fits.
        if self.backend == model.metadata.backend:
            parts = max(parts, model.metadata.batch_parts)
        if parts > 1 and parts != model.metadata.batch_parts:
            log.warning("Taking each batch in %d parts, to fit the GPU's memory.", parts)
        return model.amended(backend=self.backend, batch_parts=parts)


def choose_backend(runner: Runner, wanted: str, model: TrainingModel) -> tuple[TrainingModel, str]:
    """The model set to its back end, and what that runs on."""
    found = hardware_for(runner, wanted, model)
    return found.fitted(model), str(found)


def hardware_for(runner: Runner, wanted: str, model: TrainingModel) -> Hardware:
    """With the `wanted` back end, or the fastest that the nodes share."""
    nodes = ask_nodes(runner, Probe(wanted, model.recipe.precision), min(model.metadata.shards, PROBES), model.stages)
    problems = {name: (node.host, reason) for node in nodes for name, reason in node.unusable.items()}
    if wanted in problems:
        host, reason = problems[wanted]
        raise Error(f"the {wanted} back end cannot run on {host}: {reason}.\nChoose another with --backend.")
    chosen = fastest_on(nodes)
    warn_of_idle_gpus(nodes)
    if chosen == "numpy" and wanted == "auto":
        log.warning("Using the slow numpy back end, because the native one cannot run on %s: %s.", *problems["native"])
    if emulating := next((node.host for node in nodes if EMULATED in node.usable[chosen]), None):
        log.warning("The processor of %s has no bfloat16 instructions, so float32 would be faster there.", emulating)
    return Hardware(chosen, nodes)
