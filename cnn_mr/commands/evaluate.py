"""`evaluate`: how well a checkpoint does on a split."""

import io
from typing import Any, Unpack

import numpy as np

from cnn_mr.commands import Code, StrPath, check_beam, open_model
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.runner_options import RunnerChoice, RunnerOptions
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import choose_split
from cnn_mr.mapreduce import driver
from cnn_mr.mapreduce.nodes import choose_backend
from cnn_mr.models.inference import loss_and_accuracy
from cnn_mr.runtime.user_code import read_modules


@checked
def evaluate(
    checkpoint: StrPath,
    dataset: StrPath,
    *,
    split: str | None = "test",
    beam: int = 1,
    stages: int = 1,
    code: Code = (),
    backend: str = "auto",
    **options: Unpack[RunnerOptions],
) -> dict[str, Any]:
    """Score a checkpoint, or a run's latest, on one split of any data set with the same image shape.

    Classes are matched by name. `confusion[true][predicted]` counts samples, in the order of `classes`.
    Texts are read greedily, or with a `beam` of that many prefixes, and get a `character_error_rate` instead. Their
    `accuracy` counts those that are right as a whole. Language gets `bits_per_character`.
    """
    result = sparse_evaluation(
        checkpoint, dataset, split=split, beam=beam, stages=stages, code=code, backend=backend, **options
    )
    if "confusion" in result:
        result["confusion"] = [row.tolist() for row in result["confusion"].rows()]
    return result


def sparse_evaluation(
    checkpoint: StrPath,
    dataset: StrPath,
    *,
    split: str | None,
    code: Code,
    backend: str,
    beam: int = 1,
    stages: int = 1,
    **options: Unpack[RunnerOptions],
) -> dict[str, Any]:
    """The result of `evaluate`, with a `Confusion` in place of the lists."""
    choice = RunnerChoice(**options)
    model = open_model(choice.locate(checkpoint)).with_code(read_modules(code), checkpoint).for_inference(stages)
    data = DataSet.open(choice.locate(dataset))
    split, classes = choose_split(data.manifest.class_counts, split, dataset), io.BytesIO()
    np.save(classes, model.numbers_for(data.manifest, split, checkpoint, dataset))

    check_beam(beam, model.task, checkpoint)
    model.task.check_labels(model.graph, data.manifest, dataset)
    with choice.runner() as runner:
        runner.stage(data)
        model, _ = choose_backend(runner, backend, model)
        scores = driver.score(runner, data, model, split, classes=classes.getvalue(), beam=str(beam))

    loss, accuracy = loss_and_accuracy(scores)
    return {
        "accuracy": accuracy,
        "loss": loss,
        "samples": data.manifest.samples(split),
        "split": split,
        "iteration": model.metadata.iteration,
        "classes": list(model.metadata.inputs.classes),
        **model.task.figures([score.counts for score in scores]),
    }
