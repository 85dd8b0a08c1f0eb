"""Tags and quantities, against timm with the same network. TORCH_PYTHON names an interpreter that has timm."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import cnn_mr
from benchmarks import composed
from benchmarks.experiments.fine_tuning import MOBILE
from benchmarks.experiments.trials import Table

PEER = Path(__file__).with_name("timm_tasks.py")
TASKS = {"mosaics": ("multi-label", "macro_f1"), "angles": ("regression", "r2")}
# cnn-mr's options, and the peer's.
NETWORKS: dict[str, tuple[dict[str, Any], tuple[str, str, str]]] = {
    "MobileNetV3": ({"init": MOBILE, "size": 160}, (MOBILE, "160", "all")),
    "MobileNetV3's head": ({"init": MOBILE, "size": 160, "freeze": "all"}, (MOBILE, "160", "head")),
}


def run(data: Path, folder: Path, figure: Figure) -> Table:
    flowers, python = composed.unpacked(data, folder), os.environ.get("TORCH_PYTHON", sys.executable)
    table = [["Set", "Network", "cnn-mr", "timm"]]
    for (name, (task, key)), axes in zip(TASKS.items(), figure.subplots(1, len(TASKS)), strict=True):
        labels = composed.compose(name, flowers, folder / name)
        for number, (title, (options, (model, *peers))) in enumerate(NETWORKS.items()):
            history = cnn_mr.train(labels, out := folder / f"{name}-{number}", task=task, **options)["history"]
            axes.plot([record["validation_loss"] for record in history], label=title)
            theirs = float(subprocess.check_output([python, PEER, model, labels, task, *peers]))
            table.append([name, title, f"{cnn_mr.evaluate(out, labels)[key]:.3f}", f"{theirs:.3f}"])
        axes.set(title=name, xlabel="iteration", ylabel="validation loss")
    axes.legend(fontsize=8)
    return table
