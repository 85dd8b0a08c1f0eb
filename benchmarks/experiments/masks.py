"""Segmentation of CamVid with `train`'s defaults: as they are, on four shards, and with a larger trunk."""

import time
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import cnn_mr
from benchmarks.experiments.trials import Table
from cnn_mr.training.defaults import PRETRAINED

RUNS: dict[str, dict[str, Any]] = {"No flags": {}, "--shards 4": {"shards": 4}, "ConvNeXt-Tiny": {"init": PRETRAINED}}


def run(data: Path, folder: Path, figure: Figure) -> Table:
    camvid, axes = data / "camvid/camvid.tar", figure.subplots()
    table = [["Run", "Crops", "Minutes", "Validation mean IoU", "Test mean IoU", "95% interval"]]
    for number, (name, options) in enumerate(RUNS.items()):
        started = time.monotonic()
        history = cnn_mr.train(camvid, out := folder / str(number), **options)["history"]
        minutes, tested = (time.monotonic() - started) / 60, cnn_mr.evaluate(out, camvid)
        crops, curve = sum(each["samples"] for each in history), [each["validation_mean_iou"] for each in history]
        axes.plot([crops * each["iteration"] / len(history) for each in history], curve, label=name)
        figures = (
            f"{curve[-1]:.3f}",
            f"{tested['mean_iou']:.3f}",
            "{:.3f} to {:.3f}".format(*tested["mean_iou_interval"]),
        )
        table.append([name, f"{crops:,}", f"{minutes:.1f}", *figures])
    axes.set(xlabel="crops", ylabel="validation mean IoU")
    figure.legend(fontsize=8, loc="outside right center")
    return table
