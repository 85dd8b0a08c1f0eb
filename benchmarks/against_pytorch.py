"""cnn-mr and PyTorch, alternating: samples a second on one core, and the time to 99% on two."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import cnn_mr
from benchmarks.networks import CASES, Case, Samples, mnist, prepared
from benchmarks.timing import iterations, on_cores, spread

PEER = str(Path(__file__).with_name("torch_peer.py"))
VARIANTS = ["eager", "channels-last", "compiled", "channels-last compiled"]


def _for_the_peer(path: Path, samples: Samples) -> None:
    images, labels = samples
    np.savez(path, images=images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2), labels=labels)


def _describe(dataset: Path, recipe: Path, folder: Path) -> None:
    cnn_mr.train(dataset, folder / "described", recipe=recipe, iterations=1)
    (folder / "checkpoint.json").write_text(json.dumps(cnn_mr.inspect(folder / "described")))


def throughput(
    case: Case,
    data: Path,
    folder: Path,
    python: str,
    rounds: int,
    backend: str = "native",
    variants: Sequence[str] = VARIANTS,
) -> dict[str, Any]:
    samples, recipe = case.samples(data), case.recipe(folder)
    dataset = prepared(samples, folder / "data", case.shards)
    _for_the_peer(folder / "train.npz", samples)
    _describe(dataset, recipe, folder)
    ours: list[float] = []
    pipe = subprocess.PIPE
    with (
        on_cores(1),
        subprocess.Popen([python, PEER, folder], stdin=pipe, stdout=pipe, text=True) as peer,
        ExitStack() as end,
    ):
        end.callback(peer.kill)

        def ask(variant: str) -> float:
            assert peer.stdin
            assert peer.stdout
            print(1, variant, file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        theirs: dict[str, list[float]] = {variant: [] for variant in variants}
        for _ in range(rounds):
            for variant in variants:
                theirs[variant].append(ask(variant))
            ours += [
                timed.samples / timed.seconds for timed in iterations(dataset, 1, backend, recipe=recipe, threads=1)
            ]
    best = max(variants, key=lambda variant: statistics.median(theirs[variant]))
    ratio = statistics.median(ours) / statistics.median(theirs[best])
    print(
        f"{case.name}: cnn-mr {spread(ours)}, PyTorch ({best}) {spread(theirs[best])} samples/s: {ratio:.1f}×",
        flush=True,
    )
    return {"cnn-mr": ours, "pytorch": theirs, "best": best, "ratio": ratio}


# The shortest schedules that come to about 99.0% on a validation split. Both sides get to try each.
SET_UPS = {
    f"batch {batch}": {
        "layers": CASES[0].layers,
        "batch": batch,
        "local_sgd": {
            "warm_start": 0,
            "epochs": epochs,
            "decay": 0.7,
            "inner": {"type": "adamw", "learning_rate": learning_rate},
        },
        "stop": {"iterations": 1},
    }
    for batch, epochs, learning_rate in [(32, 2, 0.003), (64, 2, 0.005), (128, 3, 0.005)]
}


def time_to_accuracy(data: Path, folder: Path, python: str, rounds: int) -> dict[str, Any]:
    """From starting the process to the end of training, with the data already prepared for both sides."""
    dataset = folder / "data"
    cnn_mr.prepare(data / "mnist", dataset, shards=1, validation=0)
    trials: dict[str, Callable[[], tuple[float, float]]] = {}

    def ours(place: Path) -> tuple[float, float]:
        run, started = tempfile.mkdtemp(dir=place), time.time()
        command = [sys.executable, "-m", "cnn_mr", "train", str(dataset), "--out", str(run), "--backend", "native"]
        subprocess.run([*command, "--recipe", place / "recipe.yaml"], check=True, capture_output=True)
        return time.time() - started, cnn_mr.evaluate(run, dataset)["accuracy"]

    def theirs(place: Path, variant: str, ranks: int) -> tuple[float, float]:
        (place / "meeting").unlink(missing_ok=True)
        command, started = (
            [python, PEER, str(place), "--train", variant, f"--threads={2 // ranks}", f"--ranks={ranks}"],
            time.time(),
        )
        peers = [
            subprocess.Popen([*command, f"--rank={rank}"], stdout=subprocess.PIPE, text=True) for rank in range(ranks)
        ]
        ended, accuracy = map(float, [peer.communicate()[0] for peer in peers][0].split()[-2:])  # noqa: RUF015
        return ended - started, accuracy

    for name, recipe in SET_UPS.items():
        place = folder / name
        place.mkdir()
        (place / "recipe.yaml").write_text(yaml.safe_dump(recipe))
        _for_the_peer(place / "train.npz", mnist(data))
        _for_the_peer(place / "test.npz", mnist(data, "t10k"))
        _describe(dataset, place / "recipe.yaml", place)
        trials[f"cnn-mr, {name}"] = partial(ours, place)
        for variant, ranks in (("channels-last", 1), ("channels-last ddp", 2)):
            trials[f"PyTorch {variant}, {name}"] = partial(theirs, place, variant, ranks)
    with on_cores(2):
        results = {name: [trial()] for name, trial in trials.items()}
        # After one run each, only PyTorch's fastest set-up is worth more of its long runs.
        peer = min((name for name in results if name.startswith("PyTorch")), key=lambda name: results[name])
        for _ in range(rounds - 1):
            for name in (name for name in trials if name == peer or name.startswith("cnn-mr")):
                results[name].append(trials[name]())
    for name, runs in results.items():
        print(f"{name}: {spread([seconds for seconds, _ in runs], '.1f')} s to {runs[0][1]:.2%}", flush=True)

    # PyTorch's fastest counts even if this seed fell just short of 99%. Ours must have reached it.
    medians = {name: statistics.median(seconds for seconds, _ in runs) for name, runs in results.items()}
    reached = [medians[name] for name, runs in results.items() if name.startswith("cnn-mr") and runs[0][1] >= 0.99]
    ratio = min(reached, default=float("inf")) / min(
        median for name, median in medians.items() if name.startswith("PyTorch")
    )
    print(f"Time to 99.0%: {ratio:.2f} of PyTorch's", flush=True)
    return {"runs": results, "ratio": ratio}
