"""Samples a second, beside PyTorch on the same GPU."""

import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import cnn_mr
from benchmarks.against_pytorch import throughput
from benchmarks.gpu.accuracy import flowers_and_model
from benchmarks.gpu.families import BATCH, CLASSES, INPUT, graph_of
from benchmarks.networks import CASES
from benchmarks.timing import iterations
from cnn_mr.backends import CudaBackend, Precision
from cnn_mr.datasets.augmentation import unaugmented
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.stream import Block
from cnn_mr.graph.losses import CrossEntropy
from cnn_mr.mapreduce.machine import usable_cores
from cnn_mr.runtime.executor import Executor
from cnn_mr.runtime.update import Update
from cnn_mr.training.optimizers.adam import AdamW

Figures = dict[str, Any]

RACES: list[tuple[str, Precision]] = [
    ("resnet18", "bfloat16"),
    ("resnet50", "bfloat16"),
    ("mobilenetv3_large_100", "bfloat16"),
    ("mobilenetv3_large_100", "float32"),
]
LAYOUTS = "channels_last", "contiguous_format"
ROUNDS, OUR_STEPS, THEIR_STEPS = 3, 60, 15


def trainer(name: str, precision: Precision) -> Callable[[int], float]:
    """A mapper's training, from decoded images in the host's memory. It includes moving the weights there and back."""
    graph, random = graph_of(name), np.random.default_rng(0)
    inputs = Inputs(shape=INPUT, mean=(128,) * 3, deviation=(74,) * 3, classes=tuple(map(str, range(CLASSES))))
    executor = Executor(CudaBackend(usable_cores()).suited_to(precision), graph, CrossEntropy(), inputs, BATCH, BATCH)
    images, labels = random.integers(0, 256, (BATCH, *INPUT), np.uint8), random.integers(0, CLASSES, BATCH, np.int32)
    block, values = Block(None, lambda: images, np.arange(BATCH), labels, unaugmented(BATCH)), graph.initial_values(0)

    def rate(steps: int) -> float:
        started = time.perf_counter()
        _, tally = executor.train(values, [block] * steps, Update(AdamW(learning_rate=1e-4)), np.ones(steps))
        assert np.isfinite(tally.loss)
        return tally.samples / (time.perf_counter() - started)

    rate(2)
    return rate


def from_photographs(data: Path, folder: Path) -> Figures:
    """Whole iterations of MobileNetV3 in bfloat16, with decoding and random crops. Each has the flowers many times."""
    photographs, model = flowers_and_model(data, folder)
    cnn_mr.prepare(photographs, folder / "data", shards=4, validation=0)
    options: dict[str, Any] = {"init": model, "precision": "bfloat16", "batch_size": BATCH}
    options["set"] = {"local_sgd.epochs": 16, "fit_head": False, "stop.patience": 100}
    ways: dict[str, dict[str, Any]] = {"one process": {}, "four workers": {"runner": "local", "workers": 4}}
    found = {way: iterations(folder / "data", 2, "cuda", **options, **more) for way, more in ways.items()}
    rates = {way: [round(record.samples / record.seconds) for record in timed] for way, timed in found.items()}
    return {"cores": usable_cores(), "samples a second": rates}


@dataclass(frozen=True)
class AgainstPyTorch:
    """`python` has PyTorch for CUDA, and timm."""

    python: str

    def lenet(self, data: Path, folder: Path) -> Figures:
        """Whole iterations through mrjob, on one core of the host."""
        if skipped := self._skipped("torch"):
            return skipped
        found = throughput(CASES[0], data, folder, self.python, ROUNDS, "cuda", ["cuda eager", "cuda graph"])
        return _compared({"cnn-mr": found["cnn-mr"], **found["pytorch"]})

    def pretrained(self, _data: Path, _folder: Path) -> Figures:
        if skipped := self._skipped("torch", "timm"):
            return skipped
        command, pipe, figures = [self.python, str(Path(__file__).with_name("peer.py"))], subprocess.PIPE, {}
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as peer:

            def theirs(*variant: str) -> float:
                assert peer.stdin
                assert peer.stdout
                print(*variant, THEIR_STEPS, file=peer.stdin, flush=True)
                return float(peer.stdout.readline())

            for race in RACES:
                sides = {"cnn-mr": partial(trainer(*race), OUR_STEPS)}
                sides |= {layout: partial(theirs, *race, layout) for layout in LAYOUTS}
                rounds = [{name: rate() for name, rate in sides.items()} for _ in range(ROUNDS)]
                figures[" in ".join(race)] = _compared({name: [timings[name] for timings in rounds] for name in sides})
        return figures

    def _skipped(self, *modules: str) -> Figures:
        probe = f"import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, {modules})))"
        lacks = subprocess.run([self.python, "-c", probe], check=False).returncode
        return {"skipped": f"{self.python} lacks {' or '.join(modules)}"} if lacks else {}


def _compared(rates: dict[str, list[float]]) -> Figures:
    ours = statistics.median(rates["cnn-mr"])
    ratios = {
        name: round(ours / statistics.median(measured), 2) for name, measured in rates.items() if name != "cnn-mr"
    }
    return {
        "samples a second": {name: list(map(round, measured)) for name, measured in rates.items()},
        "ratios": ratios,
    }
