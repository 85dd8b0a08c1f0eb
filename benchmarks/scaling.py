"""Time against workers, threads and data size, and a model of it for one machine."""

import math
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.networks import CASES, mnist, prepared
from benchmarks.timing import Iteration, iterations, on_cores, spread

SHARDS = 8
SIZES = [7_500, 15_000, 30_000, 60_000]
METHODS = ["local-sgd", "full-batch"]
WAYS: dict[str, dict[str, Any]] = {
    "inline": {"threads": 1},
    "inline, 2 threads": {"threads": 2},
    "1 worker": {"runner": "local", "workers": 1, "threads": 1},
    "2 workers": {"runner": "local", "workers": 2, "threads": 1},
}


@dataclass(frozen=True)
class Costs:
    """Seconds. A task's fixed cost is paid side by side; a shard's way through the shuffle and the reducer is not."""

    job: float
    task: float
    shuffle: float
    sample: float

    def seconds(self, samples: float, shards: int, workers: int) -> float:
        waves = math.ceil(shards / workers)
        return self.job + waves * (self.task + self.sample * samples / shards) + self.shuffle * shards


def _median_seconds(timed: list[Iteration]) -> float:
    return statistics.median(run.seconds for run in timed)


def workers(data: Path, folder: Path, rounds: int) -> dict[str, Any]:
    dataset, recipe = prepared(mnist(data), folder / "data", SHARDS), CASES[0].recipe(folder)
    timed: dict[str, list[Iteration]] = {way: [] for way in WAYS}
    with on_cores(2):
        for _ in range(rounds):
            for way, options in WAYS.items():
                timed[way] += iterations(dataset, 2, recipe=recipe, **options)
    results = {}
    for way, runs in timed.items():
        outside = [1 - run.mapper_seconds / WAYS[way].get("workers", 1) / run.seconds for run in runs]
        alone = timed["1 worker" if "worker" in way else "inline"]
        results[way] = {
            "speed-up": _median_seconds(alone) / _median_seconds(runs),
            "outside": statistics.median(outside),
        }
        print(
            f"{way}: {spread([run.seconds for run in runs], '.2f')} s an iteration, {results[way]['speed-up']:.2f}×, "
            f"{spread(outside, '.1%')} outside the mappers",
            flush=True,
        )
    return results


def sizes(data: Path, folder: Path) -> dict[str, Any]:
    """Costs are measured on the serial run and on nearly empty shards. The 8-shard points only check the model."""
    (images, labels), recipe = mnist(data), CASES[0].recipe(folder)

    def cut(size: int, shards: int) -> Path:
        return prepared((images[:size], labels[:size]), folder / f"{size}-{shards}", shards)

    points: list[dict[str, Any]] = []
    tiny, costs = {shards: cut(40 * shards, shards) for shards in (2, 32)}, {}
    serial, sharded = ({size: cut(size, shards) for size in SIZES} for shards in (1, SHARDS))
    with on_cores(2):
        for method in METHODS:
            options: dict[str, Any] = {"recipe": recipe, "method": method}
            for size in SIZES:
                for way, dataset in (("serial", serial), ("1 worker", sharded), ("2 workers", sharded)):
                    timed = iterations(dataset[size], 3, **options, **WAYS.get(way, WAYS["inline"]))
                    points.append({"method": method, "way": way, "samples": size, "seconds": _median_seconds(timed)})
            alone = [point for point in points if point["method"] == method and point["way"] == "serial"]
            sample = float(
                np.polyfit([point["samples"] for point in alone], [point["seconds"] for point in alone], 1)[0]
            )
            few, many = (iterations(tiny[shards], 5, **options, **WAYS["1 worker"]) for shards in tiny)
            task = statistics.median(run.mapper_seconds for run in many) / 32 - 40 * sample
            shard = (_median_seconds(many) - _median_seconds(few)) / 30
            costs[method] = Costs(_median_seconds(few) - 2 * shard, task, shard - task - 40 * sample, sample)
            print(method, costs[method])
    errors = [
        abs(
            costs[point["method"]].seconds(point["samples"], SHARDS, WAYS[point["way"]]["workers"]) / point["seconds"]
            - 1
        )
        for point in points
        if point["way"] != "serial"
    ]
    print(f"The model misses the {len(errors)} measured points by {spread(errors, '.0%')}", flush=True)
    return {"points": points, "costs": {method: asdict(cost) for method, cost in costs.items()}, "errors": errors}


_ONE_ITERATION = """
import os, sys, psutil, cnn_mr
from benchmarks.timing import peak_bytes
peaks = []
def watch(status):
    peaks.extend(peak_bytes(child.pid) for child in psutil.Process().children(recursive=True))
options = dict(iterations=2, runner="local", workers=2, threads=1, backend="native", progress=watch)
run = cnn_mr.train(sys.argv[1], sys.argv[2], recipe=sys.argv[3], **options)
print(run["history"][-1]["seconds"], max(peaks) / 1e6, peak_bytes(os.getpid()) / 1e6)
"""


def ten_times_the_data(data: Path, folder: Path) -> dict[str, float]:
    """The workers are the only children, so their peak memory is a mapper's, with the reducer's on top."""
    (images, labels), recipe, figures = mnist(data), CASES[0].recipe(folder), []
    for times in (1, 10):
        dataset = prepared((np.tile(images, (times, 1, 1)), np.tile(labels, times)), folder / str(times), SHARDS)
        said = subprocess.check_output([sys.executable, "-c", _ONE_ITERATION, dataset, folder / f"run{times}", recipe])
        figures.append([float(word) for word in said.split()])
        summary = "{:,} samples: {:.2f} s, {:.0f} MB in a worker, {:.0f} MB in the driver"
        print(summary.format(len(labels) * times, *figures[-1]), flush=True)
    return {"time": figures[1][0] / figures[0][0], "memory": figures[1][1] / figures[0][1], "MB": figures[1][1]}
