"""`doctor`: what a runner's nodes can do."""

from typing import Annotated, Any

from cnn_mr.commands import command
from cnn_mr.commands.options import (
    ClusterOptions,
    Parallel,
)
from cnn_mr.mapreduce.jobs.probe import Probe, ask_nodes, fastest_on, warn_of_idle_gpus
from cnn_mr.mapreduce.jobs.self_check import check_gpus
from cnn_mr.options import (
    Flag,
)


class DoctorOptions(ClusterOptions):
    workers: Annotated[Parallel | None, Flag("Tasks to send to a cluster. Default: 8.", "N")] = None


@command
def doctor(options: DoctorOptions) -> dict[str, Any]:
    """Send one tiny job, and report each node's Python, back end and GPU.

    It fails, saying what is missing, if a node cannot run cnn-mr at all, or if a GPU computes an op wrongly.
    """
    with options.open_runner() as runner:
        nodes = ask_nodes(runner, Probe("all"), tasks := options.workers or 8)
        if any("cuda" in node.usable for node in nodes):
            check_gpus(runner, tasks)
    warn_of_idle_gpus(nodes)
    return {
        "runner": options.runner,
        "backend": fastest_on(nodes),
        "nodes": [
            {
                "host": node.host,
                "python": node.python,
                "backend": fastest_on([node]),
                "gpu": node.usable.get("cuda"),
                "backends": node.usable,
                "missing": node.unusable,
            }
            for node in nodes
        ],
    }
