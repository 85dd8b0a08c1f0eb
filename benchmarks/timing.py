"""How the benchmarks time cnn-mr, and say what they found."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import cnn_mr

RESULTS = Path("build/bench")


class Iteration(NamedTuple):
    """`seconds` runs from one stored checkpoint to the next. `mapper_seconds` is the sum over the mappers."""

    samples: int
    seconds: float
    mapper_seconds: float


def iterations(dataset: Path, count: int, backend: str = "native", **options: Any) -> list[Iteration]:
    """The first iteration is left out: it starts the workers."""
    marks: dict[int, float] = {}

    def mark(status: dict[str, Any]) -> None:
        marks[status["iteration"]] = time.perf_counter()

    with tempfile.TemporaryDirectory() as run:
        history = cnn_mr.train(dataset, run, iterations=count + 1, backend=backend, progress=mark, **options)["history"]
    return [
        Iteration(
            record["samples"],
            marks[record["iteration"]] - marks[record["iteration"] - 1],
            sum(record["mapper_seconds"]),
        )
        for record in history[-count:]
    ]


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Confines this process, and those that it starts meanwhile."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def spread(values: Sequence[float], style: str = ",.0f") -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def peak_bytes(process: int) -> int:
    """The most that it has had resident. `getrusage` would count what its parent had before the `exec`."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return 0
