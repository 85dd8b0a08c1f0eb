"""An iteration's bytes on the wire for each method and codec, and its time on slow links beside the model's."""

import json
import math
from pathlib import Path
from typing import Any

import cnn_mr
from benchmarks.hosts.clusters import Cluster
from benchmarks.hosts.model import Hardware, Iteration, imagenet
from cnn_mr.commands.demo import SAMPLE

UNITS, SHARDS, ITERATIONS = 3774, 6, 3
WEIGHTS = 785 * UNITS + 10 * (UNITS + 1)
RECIPE = {
    "layers": [{"type": "dense", "units": UNITS}, "relu", {"type": "dense", "units": "classes"}],
    "local_sgd": {"warm_start": 0, "epochs": 1},
    "full_batch": {"optimizer": "momentum"},
}
CODECS = {name: ["--codec", name] for name in ("float32", "bfloat16", "int8")} | {"truncated": ["--truncate", "0.1"]}


def _last_iteration(cluster: Cluster, folder: Path, shards: int, *flags: str) -> dict[str, Any]:
    """From one stored checkpoint to the next. The run lies in the cluster's storage."""
    if not (data := folder / f"data{shards}").exists():
        cnn_mr.prepare(SAMPLE, data, shards=shards, validation=0.5)
        cluster.upload(data, f"traffic/{data.name}")
        (folder / "recipe.yaml").write_text(json.dumps(RECIPE))
    number = len(list(folder.glob("run*")))
    (folder / f"run{number}").touch()
    address, options = f"{cluster.root}/traffic/{data.name}", ["--recipe", folder / "recipe.yaml", *flags]
    run = cluster.watch(
        "train", address, "--out", f"{cluster.root}/traffic/run{number}", "--iterations", ITERATIONS, *options
    )
    before, after = run.at("iteration")[-2:]
    settings = {name.strip("-"): value for name, value in zip(flags[::2], flags[1::2], strict=True)}
    sizes = cnn_mr.train(data, folder / "unused", recipe=RECIPE, dry_run=True, **settings)["iteration_bytes"]
    return {
        "seconds": round(after.seconds - before.seconds, 1),
        "updates, MB": round(run.result["history"][-1]["shuffle_bytes"] / 1e6, 1),
        "all links, MB": round((after.all_bytes - before.all_bytes) / 1e6),
        "--dry-run says, MB": round((sizes["network"] + sizes["checkpoint"]) / 1e6),
        "driver's link, checkpoints": round((after.driver_bytes - before.driver_bytes) / sizes["checkpoint"], 2),
    }


def on_the_wire(cluster: Cluster, folder: Path) -> dict[str, Any]:
    cases = [(SHARDS, method, codec) for method in ("local-sgd", "full-batch", "ring") for codec in CODECS]
    return {
        f"{shards} shards, {method}, {codec}": _last_iteration(
            cluster, folder, shards, "--method", method, *CODECS[codec]
        )
        for shards, method, codec in [*cases, (1, "local-sgd", "float32"), (24, "local-sgd", "float32")]
    }


def against_the_model(cluster: Cluster, folder: Path) -> dict[str, Any]:
    """The job and the arithmetic are taken from the same iteration on unlimited links. So this checks the new term."""
    figures, workers = dict[str, Any](), len(cluster.network.workers)
    for shards, codec, size in ((SHARDS, "float32", 4), (24, "float32", 4), (24, "int8", 1)):
        work, measured = Iteration(shards, 0, 4 * WEIGHTS, 8 * WEIGHTS, size * WEIGHTS, math.ceil(WEIGHTS / 2**20)), {}
        for bits in (None, 300e6, 100e6):
            for host in cluster.network.hosts:
                host.shape(bits)
            measured[bits] = _last_iteration(cluster, folder, shards, "--codec", codec)["seconds"]
            if bits:
                modelled = Hardware(workers, 1, 1, bits, measured[None]).seconds(work)
                seconds = {"unlimited": measured[None], "measured": measured[bits], "modelled": round(modelled, 1)}
                figures[f"{shards} shards, {codec}, {bits / 1e6:.0f} Mbit/s"] = seconds
    for host in cluster.network.hosts:
        host.shape(None)
    return figures | {"ImageNet, predicted": imagenet()}
