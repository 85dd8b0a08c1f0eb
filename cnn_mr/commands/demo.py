"""`demo`: the whole product on a sample that ships with it."""

import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cnn_mr import datasets
from cnn_mr.commands import command
from cnn_mr.commands.evaluate import evaluate
from cnn_mr.commands.options import Overwrite
from cnn_mr.commands.prepare import prepare
from cnn_mr.commands.report import PAGE, report
from cnn_mr.commands.train import train
from cnn_mr.datasets import readers
from cnn_mr.datasets.readers.options import PLAIN
from cnn_mr.datasets.readers.workspace import Source, Workspace
from cnn_mr.datasets.source import Images
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.options import Address, Callback, Flag, Keyword, Options
from cnn_mr.storage import Local
from cnn_mr.storage.outputs import Kind, Output

SAMPLE = Path(datasets.__file__).parent / "sample"
CLASSES = ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")


class DemoOptions(Options):
    out: Annotated[Address, Flag("The folder for the data set and the run.", "DIR")] = Field(
        "cnn-mr-demo", kw_only=False
    )
    overwrite: Overwrite = False
    progress: Annotated[Callback, Keyword("As for `train`.")] = None


@command
def demo(options: DemoOptions) -> dict[str, Any]:
    """Train LeNet-5 on 5,000 built-in Fashion-MNIST images, evaluate it on 1,000 more and write a report."""
    out, overwrite, progress = options.out, options.overwrite, options.progress
    dataset, run = os.path.join(out, "dataset"), os.path.join(out, "run")
    locate, page = Configuration().storage.locate, os.path.join(out, "report.html")
    has_run = locate(run).kind() == "folder"
    demos_page = Kind("the demo's report", lambda path: has_run and PAGE.recognises(path))
    Output(locate(page), overwrite=overwrite).require_room_for(demos_page)
    prepare(_named("train"), dataset, test=_named("test"), shards=2, overwrite=overwrite)
    train(dataset, run, recipe="lenet5", iterations=10, resume=not overwrite, overwrite=overwrite, progress=progress)
    report(run, page, dataset=dataset, overwrite=overwrite)
    return {"dataset": dataset, "run": run, "report": page, **evaluate(run, dataset)}


def _named(split: str) -> tuple[Images, list[str]]:
    with Workspace() as workspace:
        samples = readers.read(Source(workspace.listing(Local(SAMPLE)), PLAIN, workspace)).of_split(split)
    [(array, _)] = samples.pictures.arrays()
    return np.concatenate(list(array.blocks())), [CLASSES[int(label)] for label in samples.targets]
