"""Fine-tuning all of MobileNetV3 to 92% on flowers, on two hosts with limited links, beside PyTorch DDP over gloo."""

import json
import subprocess
from pathlib import Path
from typing import Any

import cnn_mr
from benchmarks.experiments.fine_tuning import MOBILE
from benchmarks.hosts.clusters import Cluster

TARGET, EPOCHS = 0.92, 2
PEER = Path(__file__).with_name("ddp_peer.py")


def ours(cluster: Cluster, pictures: Path, data: Path, name: str, *flags: str) -> dict[str, Any]:
    """From the driver's own folders, with no shared storage. So the code and the photographs are sent too."""
    options = ["--init", MOBILE, "--size", 160, "--iterations", EPOCHS, "--keep", EPOCHS, *flags]
    run = cluster.watch("train", data, "--out", name, *options)
    [begun] = run.at("Training")
    for iteration in range(1, EPOCHS + 1):
        checkpoint = cluster.network.driver.folder / f"{name}/checkpoints/iteration-{iteration:06d}.h5"
        if (accuracy := cnn_mr.evaluate(checkpoint, pictures)["accuracy"]) >= TARGET:
            break
    mark = run.at("iteration")[iteration - 1]
    return {
        "epochs": iteration,
        "test accuracy": round(accuracy, 4),
        "seconds": round(mark.seconds - begun.seconds),
        "MB": round((mark.all_bytes - begun.all_bytes) / 1e6),
        "start-up, seconds": round(begun.seconds),
        "start-up, MB": round(begun.all_bytes / 1e6),
    }


def theirs(cluster: Cluster, pictures: Path, python: str) -> dict[str, Any]:
    """Each host has PyTorch and the photographs already."""
    workers = cluster.network.workers
    command = [python, PEER, pictures, "--ranks", len(workers), "--epochs", EPOCHS, "--target", TARGET]
    ranks = [worker.start([*command, "--rank", rank], stdout=subprocess.PIPE) for rank, worker in enumerate(workers)]
    said, _ = (rank.communicate()[0] for rank in ranks)
    last = json.loads(said.splitlines()[-1])
    return {
        "epochs": last["epoch"],
        "test accuracy": round(last["test_accuracy"], 4),
        "seconds": round(last["seconds"]),
        "MB": round(last["bytes"] / 1e6),
    }


def measure(cluster: Cluster, pictures: Path, python: str) -> dict[str, Any]:
    cnn_mr.load(MOBILE)  # The hosts can reach only the cache.
    cnn_mr.prepare(pictures, data := pictures.with_name("two-shards"), shards=2)
    figures = {}
    for bits in (1e9, 100e6):
        for host in cluster.network.hosts:
            host.shape(bits)
        figures[f"{bits / 1e6:.0f} Mbit/s"] = {
            "cnn-mr": ours(cluster, pictures, data, f"run-{bits:.0f}", "--codec", "int8"),
            "DDP": theirs(cluster, pictures, python),
        }
    return figures
