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
from cnn_mr.commands.report import PAGE, report
from cnn_mr.commands.train import train
from cnn_mr.datasets.dataset import MANIFEST
from cnn_mr.datasets.readers.idx import read_idx_folder
from cnn_mr.datasets.source import Images, Samples
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.storage.outputs import Kind, Output

SAMPLE = Path(datasets.__file__).parent / "sample"
CLASSES = ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")


@checked
def demo(
    out: StrPath = "cnn-mr-demo", *, overwrite: bool = False, progress: Callable[[dict[str, Any]], None] | None = None
) -> dict[str, Any]:
    """Prepare 5,000 Fashion-MNIST images, train LeNet-5, evaluate on 1,000 more and write a report, all in `out`."""
    dataset, run = os.path.join(out, "dataset"), os.path.join(out, "run")
    locate, page = Configuration().storage.locate, os.path.join(out, "report.html")
    has_run = locate(run).kind() == "folder"
    own_page = Kind("the demo's report", lambda path: has_run and PAGE.recognises(path))
    Output(locate(page), overwrite=overwrite).require_room_for(own_page)
    if not overwrite and Path(dataset, MANIFEST).exists() and inspect(dataset)["classes"][0] == "0":
        prepare(SAMPLE, dataset, shards=2)  # An earlier release's demo.
    else:
        prepare(_named("train"), dataset, test=_named("test"), shards=2, overwrite=overwrite)
    train(dataset, run, recipe="lenet5", iterations=10, resume=not overwrite, overwrite=overwrite, progress=progress)
    report(run, page, dataset=dataset, overwrite=overwrite)
    return {"dataset": dataset, "run": run, "report": page, **evaluate(run, dataset)}


def _named(split: str) -> tuple[Images, list[str]]:
    samples = read_idx_folder(SAMPLE)[split]
    assert isinstance(samples, Samples)
    return np.concatenate(list(samples.images())), [CLASSES[int(samples.classes[label])] for label in samples.labels]
