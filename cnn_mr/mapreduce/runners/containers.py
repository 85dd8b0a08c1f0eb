"""What a job asks of YARN, so that its containers stay within both of their limits: physical and virtual memory."""

import math
import re
from collections.abc import Collection
from typing import Any

from cnn_mr.mapreduce.work import Needs
from cnn_mr.storage.hadoop_client import NODE_HEAP_MB, SMALL_JVM

# yarn.nodemanager.vmem-pmem-ratio, unless an administrator has changed it.
VIRTUAL_RATIO = 2.1
# What a SMALL_JVM uses besides its heap, and what it maps.
JVM_MB, JVM_VIRTUAL_MB = 150, 800
# What Python maps beyond what it uses: libraries, threads' stacks and malloc's arenas.
PYTHON_VIRTUAL_MB = 300

_MASTER_JAVA, _MASTER_MB = "yarn.app.mapreduce.am.command-opts", "yarn.app.mapreduce.am.resource.mb"
_KILLED = re.compile(r"beyond (?:the )?'?(\w+)'? memory limits?\. Current usage: (.*? virtual memory used)")
_REMEDIES = {
    "physical": "Ask for more with -D mapreduce.map.memory.mb=N, or likewise for `reduce`.",
    "virtual": "Ask the cluster's administrator to set yarn.nodemanager.vmem-check-enabled to false: CUDA maps tens of "
    "GB that it never uses. On CPUs, pass --backend native, or ask for more with -D mapreduce.map.memory.mb=N.",
}


def memory_settings(needs: Needs, mappers: int, given: Collection[str]) -> dict[str, Any]:
    """`given` are the names of the user's own settings."""
    settings: dict[str, Any] = {}
    # Streaming holds several copies of a record, and a mapper's JVM also has the sort buffer.
    heap = 200 + 8 * needs.record_mb
    for task, python in (("map", needs.mapper_mb), ("reduce", needs.reducer_mb)):
        heaps = [heap, NODE_HEAP_MB] if task == "reduce" or needs.mapper_uses_storage else [heap]
        settings[f"mapreduce.{task}.java.opts"] = _java_options(heap)
        settings[f"mapreduce.{task}.memory.mb"] = _container_mb(heaps, python, python + PYTHON_VIRTUAL_MB)
    if _MASTER_JAVA in given or _MASTER_MB in given:  # The cluster's value for the other may be what they rely on.
        return settings
    # The application master keeps a little about each task, and has many more threads than they do.
    heap = 400 + (mappers + needs.reducers) // 10
    settings[_MASTER_JAVA] = _java_options(heap)
    settings[_MASTER_MB] = _container_mb([heap], 200, 600)
    return settings


def _java_options(heap: int) -> str:
    return " ".join([f"-Xmx{heap}m", *SMALL_JVM])


def _container_mb(heaps: list[int], more_used: int, more_mapped: int) -> int:
    used = sum(heaps) + len(heaps) * JVM_MB + more_used
    mapped = sum(heaps) + len(heaps) * JVM_VIRTUAL_MB + more_mapped
    return math.ceil(max(used, mapped / VIRTUAL_RATIO) / 256) * 256


def killed_for_memory(diagnostics: str) -> str | None:
    """If YARN says that it killed a container, its figures and what to do."""
    if not (found := _KILLED.search(diagnostics)):
        return None
    kind = found[1].lower()
    return f"YARN killed a container for its {kind} memory ({found[2]}).\n{_REMEDIES.get(kind, '')}".strip()
