"""`demo`: the whole product on a sample that ships with it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cnn_mr import datasets
from cnn_mr.commands import StrPath
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.evaluate import evaluate
from cnn_mr.commands.inspect import inspect
from cnn_mr.commands.prepare import prepare
from cnn_mr.commands.report import report
from cnn_mr.commands.train import train
from cnn_mr.datasets.dataset import MANIFEST
from cnn_mr.datasets.readers.idx import read_idx_folder
from cnn_mr.datasets.source import Images, Samples

SAMPLE = Path(datasets.__file__).parent / "sample"
CLASSES = ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")


@checked
def demo(out: StrPath = "cnn-mr-demo", *, progress: Callable[[dict[str, Any]], None] | None = None) -> dict[str, Any]:
    """Prepare 5,000 Fashion-MNIST images, train LeNet-5, evaluate on 1,000 more and write a report, all in `out`."""
    dataset, run = os.path.join(out, "dataset"), os.path.join(out, "run")
    if Path(dataset, MANIFEST).exists() and inspect(dataset)["classes"][0] == "0":  # An earlier release's demo.
        prepare(SAMPLE, dataset, shards=2)
    else:
        prepare(_named("train"), dataset, test=_named("test"), shards=2)
    train(dataset, run, iterations=10, resume=True, progress=progress)
    page = report(run, os.path.join(out, "report.html"), dataset=dataset)["out"]
    return {"dataset": dataset, "run": run, "report": page, **evaluate(run, dataset)}


def _named(split: str) -> tuple[Images, list[str]]:
    samples = read_idx_folder(SAMPLE)[split]
    assert isinstance(samples, Samples)
    return np.concatenate(list(samples.images())), [CLASSES[int(samples.classes[label])] for label in samples.labels]
