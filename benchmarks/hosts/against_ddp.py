"""Fine-tuning all of MobileNetV3 to 92% on flowers, on two hosts with limited links, beside PyTorch DDP over gloo."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cnn_mr
from benchmarks.experiments.fine_tuning import MOBILE
from benchmarks.hosts.clusters import Cluster

TARGET, MOST_EPOCHS = 0.92, 4
PEER = Path(__file__).with_name("ddp_peer.py")
Figures = dict[str, float]


def ours(cluster: Cluster, pictures: Path, data: Path, epochs: int) -> Figures:
    """From the driver's own folders, with no shared storage. So the code and the photographs are sent too."""
    out = tempfile.mkdtemp(dir=cluster.network.driver.folder)
    options = ["--init", MOBILE, "--size", 160, "--iterations", epochs, "--codec", "int8"]
    run = cluster.watch("train", data, "--out", Path(out).name, *options)
    [begun], ended = run.at("Training"), run.marks[-1]
    return {
        "test accuracy": round(cnn_mr.evaluate(out, pictures)["accuracy"], 4),
        "seconds": round(ended.seconds - begun.seconds),
        "MB": round((ended.all_bytes - begun.all_bytes) / 1e6),
        "start-up, seconds": round(begun.seconds),
        "start-up, MB": round(begun.all_bytes / 1e6),
    }


def theirs(cluster: Cluster, pictures: Path, python: str, epochs: int) -> Figures:
    """Each host has PyTorch and the photographs already."""
    workers = cluster.network.workers
    command = [python, PEER, pictures, "--ranks", len(workers), "--epochs", epochs]
    ranks = [worker.start([*command, "--rank", rank], stdout=subprocess.PIPE) for rank, worker in enumerate(workers)]
    said, _ = (rank.communicate()[0] for rank in ranks)
    last = json.loads(said.splitlines()[-1])
    return {
        "test accuracy": round(last["test_accuracy"], 4),
        "seconds": round(last["seconds"]),
        "MB": round(last["bytes"] / 1e6),
    }


def _lengthened(train: Callable[[int], Figures]) -> dict[str, Figures]:
    """Whole schedules of one epoch, of two and so on, until one reaches the target."""
    tried = {}
    for epochs in range(1, MOST_EPOCHS + 1):
        tried[f"{epochs} epochs"] = figures = train(epochs)
        if figures["test accuracy"] >= TARGET:
            break
    return tried


def measure(cluster: Cluster, pictures: Path, python: str) -> dict[str, Any]:
    cnn_mr.load(MOBILE)  # The hosts can reach only the cache.
    cnn_mr.prepare(pictures, data := pictures.with_name("two-shards"), shards=2, validation=0.05)
    figures = {}
    for bits in (1e9, 100e6):
        for host in cluster.network.hosts:
            host.shape(bits)
        figures[f"{bits / 1e6:.0f} Mbit/s"] = {
            "cnn-mr": _lengthened(partial(ours, cluster, pictures, data)),
            "DDP": _lengthened(partial(theirs, cluster, pictures, python)),
        }
    return figures
