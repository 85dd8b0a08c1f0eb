"""Asks the nodes which back ends they can run."""

import platform
from typing import NamedTuple

from cnn_mr.backends import BACKENDS, Unavailable
from cnn_mr.backends.cuda import hardware
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob


class Node(NamedTuple):
    """`usable` describes each back end that works, and `unusable` says why the others do not."""

    host: str
    python: str
    has_gpu: bool
    usable: dict[str, str]
    unusable: dict[str, str]
    memory: dict[str, int | None]
    devices: dict[str, int]


class ProbeJob(ShardJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--backend", default="auto", help="one, or `auto` for those worth trying, or `all`")

    def mapper(self, _: None, shard: None) -> Pairs:
        node = Node(platform.node(), platform.python_version(), hardware.has_nvidia_device(), {}, {}, {}, {})
        names = list(BACKENDS) if self.options.backend in ("auto", "all") else [self.options.backend]
        if self.options.backend == "auto" and not (node.has_gpu or hardware.has_driver()):
            node.unusable["cuda"] = "it has no NVIDIA GPU"
        for name in (name for name in names if name not in node.unusable):
            try:
                backend = BACKENDS[name]()
                node.usable[name], node.memory[name] = backend.describe(), backend.memory()
                node.devices[name] = backend.devices()
            except Unavailable as error:
                node.unusable[name] = error.reason
        yield "node", node


if __name__ == "__main__":
    ProbeJob.run()
