"""`make bench-memory`: the peak memory of `train` and `evaluate` with ResNet-18, on photographs of 224 × 224 pixels."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

import cnn_mr
from cnn_mr.commands.opening import open_model
from cnn_mr.graph.plan import Goal
from cnn_mr.storage.local import Local

RESNET_18 = [
    {"type": "conv", "channels": 64, "size": 7, "stride": 2, "padding": 3},
    "batch_norm",
    "relu",
    "max_pool",
    {"type": "residual", "channels": 64, "blocks": 2},
    *({"type": "residual", "channels": channels, "stride": 2, "blocks": 2} for channels in (128, 256, 512)),
    "global_average_pool",
    {"type": "dense", "units": "classes"},
]


def peak_megabytes(*arguments: str | Path) -> float:
    """The largest resident size of a command that does its tasks in its own process."""
    command = [sys.executable, "-m", "cnn_mr", *arguments, "--backend", "native"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"cnn-mr {arguments[0]} failed.")
    return usage.ru_maxrss * 1024 / 1e6


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--photographs", type=Path, required=True, help="class folders, or an archive of them")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    data, run, recipe = (Path(folder, name) for name in ("data", "run", "recipe.yaml"))
    cnn_mr.prepare(options.photographs, data, size=224, shards=1)
    recipe.write_text(yaml.safe_dump({"layers": RESNET_18, "batch": 32, "local_sgd": {"epochs": 1}}))
    training = peak_megabytes("train", data, "--out", run, "--recipe", recipe, "--iterations", "1")
    evaluation = peak_megabytes("evaluate", run, data, "--split", "validation")
    plan = open_model(Local(run)).plan()

for command, peak, goal in (("train", training, Goal.TRAIN), ("evaluate", evaluation, Goal.SCORE)):
    print(f"{command}: {peak:,.0f} MB at its peak, with {plan.sample_bytes(goal) / 1e6:.1f} MB of buffers a sample")
