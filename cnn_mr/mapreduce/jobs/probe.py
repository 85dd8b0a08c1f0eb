"""Asks the nodes which back ends they can run: one by name, or `auto` for those worth trying, or `all`."""

import platform
from typing import NamedTuple

from cnn_mr.backends import BACKENDS, Unavailable
from cnn_mr.backends.cuda import hardware
from cnn_mr.mapreduce.jobs.base import Job, Pairs
from cnn_mr.mapreduce.machine import usable_cores


class Node(NamedTuple):
    """`usable` describes each back end that works, and `unusable` says why the others do not."""

    host: str
    python: str
    cores: int
    has_gpu: bool
    usable: dict[str, str]
    unusable: dict[str, str]
    memory: dict[str, int | None]
    devices: dict[str, int]


class ProbeJob(Job):
    def mapper(self, number: int, _: None) -> Pairs:
        wanted = self.given.get("backend", "auto")
        node = Node(
            platform.node(), platform.python_version(), usable_cores(), hardware.has_nvidia_device(), {}, {}, {}, {}
        )
        names = list(BACKENDS) if wanted in ("auto", "all") else [wanted]
        if wanted == "auto" and not (node.has_gpu or hardware.has_driver()):
            node.unusable["cuda"] = "it has no NVIDIA GPU"
        for name in (name for name in names if name not in node.unusable):
            try:
                backend = BACKENDS[name]().suited_to(self.given.get("precision", "float32"))
                node.usable[name], node.memory[name] = backend.describe(), backend.memory()
                node.devices[name] = backend.devices()
            except Unavailable as error:
                node.unusable[name] = error.reason
        yield "node", node


if __name__ == "__main__":
    ProbeJob.run()
