"""What a machine offers: the cores and the memory that this process may use, and a node's back ends."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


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


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # A container can see every core and yet be rationed to a few.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory() -> int:
    """In bytes, without swap."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory
