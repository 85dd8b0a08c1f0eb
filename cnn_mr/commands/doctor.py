"""`doctor`: what a runner's nodes can do."""

from collections.abc import Sequence
from typing import Any

from cnn_mr.commands import StrPath, runner_for
from cnn_mr.commands.arguments import checked
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.nodes import ask_nodes, check_gpus, fastest_on, warn_of_idle_gpus

TASKS = 8


@checked
def doctor(
    *,
    runner: str = "inline",
    conf_path: StrPath | None = None,
    mrjob_args: Sequence[str] = (),
    workers: int | None = None,
    environment: StrPath | None = None,
) -> dict[str, Any]:
    """Send one tiny job, of `workers` tasks on a cluster, and report each node that ran one.

    Raises `Error`, saying what is missing, if a node cannot run cnn-mr at all, or if a GPU computes an op wrongly.
    """
    with runner_for(runner, Configuration(conf_path, mrjob_args), environment=environment) as chosen:
        nodes = ask_nodes(chosen, "all", tasks := max(1, workers or TASKS))
        if any("cuda" in node.usable for node in nodes):
            check_gpus(chosen, tasks)
    warn_of_idle_gpus(nodes)
    return {
        "runner": runner,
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
