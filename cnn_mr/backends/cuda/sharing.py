"""How the processes of one host share its GPUs, whichever scheduler has started them.

They hold names in Linux's abstract socket namespace. Nothing listens on such a name, every user sees the same ones,
and it ends with its process.
"""

import errno
import itertools
import logging
import math
import os
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from cnn_mr.backends.backend import Unavailable

log = logging.getLogger(__name__)

# Of a GPU's memory. The rest is for the shards that stay there.
FOR_TASKS = 0.75
# Tasks reserve that memory in shares, which two to six of them can divide evenly.
SHARES = 60
LOOK_SECONDS = 0.02
QUIET_SECONDS = 10


def gpu_of(cupy: Any, stage: int) -> int:
    """The number of the GPU that a stage of this process uses. Choosing it takes none of its memory."""
    return _seat(cupy, stage)[0]


@cache
def _seat(cupy: Any, stage: int) -> tuple[int, socket.socket | None]:
    """Processes take the first free seat, going round the GPUs. Those of a process's earlier stages come last."""
    if not (count := cupy.cuda.runtime.getDeviceCount()):  # CUDA counts only those in CUDA_VISIBLE_DEVICES.
        raise Unavailable("cuda", "no GPU was found")
    if count == 1:
        return 0, None
    earlier = [gpu_of(cupy, number) for number in range(stage)]
    choices = [gpu for gpu in range(count) if earlier.count(gpu) == stage // count]
    for row, gpu in itertools.product(range(256), choices):
        if seat := _taken(f"{cupy.cuda.runtime.deviceGetPCIBusId(gpu)} {row}"):
            return gpu, seat
    return choices[os.getpid() % len(choices)], None


def shares_of(size: int, memory: int) -> int:
    """For `size` bytes of a GPU's `memory`. What would never fit gets the GPU to itself."""
    return min(SHARES, math.ceil(SHARES * size / (FOR_TASKS * memory)))


def shares_for(cupy: Any, size: int, stages: int) -> Counter[str]:
    """By each GPU's place on the bus, if every stage needs `size` bytes."""
    shares, runtime = Counter[str](), cupy.cuda.runtime
    for gpu, count in Counter(gpu_of(cupy, stage) for stage in range(stages)).items():
        memory = runtime.getDeviceProperties(gpu)["totalGlobalMem"]
        shares[runtime.deviceGetPCIBusId(gpu)] = shares_of(count * size, memory)
    return shares


@contextmanager
def holding(shares: Counter[str]) -> Iterator[None]:
    """Waits for them. One task at a time gathers a GPU's, and all go in one order, so none wait for each other."""
    with ExitStack() as held:
        for gpu, count in sorted(shares.items()):
            with ExitStack() as turn:
                _gather([f"{gpu} turn"], 1, turn)
                _gather([f"{gpu} share {number}" for number in range(SHARES)], count, held)
        yield


def _gather(names: list[str], count: int, held: ExitStack) -> None:
    for look in itertools.count():
        for taken in itertools.islice(filter(None, map(_taken, names)), count):
            held.enter_context(taken)
            count -= 1
        if not count:
            return
        if look == round(QUIET_SECONDS / LOOK_SECONDS):
            log.info("Waiting for other tasks to leave room on the GPU.")
        time.sleep(LOOK_SECONDS)


def _taken(name: str) -> socket.socket | None:
    """None if another has the name. Where the system has no such names, nobody does."""
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0cnn-mr gpu {name}")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            holder.close()
            return None
    return holder
