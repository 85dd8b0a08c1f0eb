"""`evaluate`: how well a checkpoint does on a split."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnn_mr.checkpoints.run import open_checkpoint
from cnn_mr.commands import Code, StrPath, check_beam, runner_for
from cnn_mr.commands.arguments import checked
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import choose_split
from cnn_mr.mapreduce import driver
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.nodes import choose_backend
from cnn_mr.reports.confusion import figures_for
from cnn_mr.training.model import Model, in_stages, with_code
from cnn_mr.training.scoring import loss_and_accuracy
from cnn_mr.training.user_code import read_modules


@checked
def evaluate(
    checkpoint: StrPath,
    dataset: StrPath,
    *,
    split: str | None = "test",
    beam: int = 1,
    stages: int = 1,
    code: Code = (),
    runner: str = "inline",
    conf_path: StrPath | None = None,
    mrjob_args: Sequence[str] = (),
    workers: int | None = None,
    threads: int | None = None,
    environment: StrPath | None = None,
    backend: str = "auto",
) -> dict[str, Any]:
    """Score a checkpoint, or a run's latest, on one split of any data set with the same image shape.

    Classes are matched by name. `confusion[true][predicted]` counts samples, in the order of `classes`.
    Texts are read greedily, or with a `beam` of that many prefixes, and get a `character_error_rate` instead. Their
    `accuracy` counts those that are right as a whole. Language gets `bits_per_character`.
    """
    result = sparse_evaluation(**locals())
    if "confusion" in result:
        result["confusion"] = [row.tolist() for row in result["confusion"].rows()]
    return result


def sparse_evaluation(
    checkpoint: StrPath,
    dataset: StrPath,
    *,
    split: str | None,
    code: Code,
    runner: str,
    conf_path: StrPath | None,
    mrjob_args: Sequence[str],
    backend: str,
    beam: int = 1,
    stages: int = 1,
    **for_runner: Any,
) -> dict[str, Any]:
    """The result of `evaluate`, with a `Confusion` in place of the lists."""
    configuration = Configuration(conf_path, mrjob_args)
    loaded = with_code(open_checkpoint(configuration.storage.locate(checkpoint)), read_modules(code), checkpoint)
    loaded = in_stages(loaded, stages)
    data = DataSet.open(configuration.storage.locate(dataset))
    known, split, classes = loaded.facts.inputs, choose_split(data.manifest.class_counts, split, dataset), io.BytesIO()
    np.save(classes, known.numbers_for(data.manifest, split, checkpoint, dataset))

    check_beam(beam, known, checkpoint)
    Model(loaded).require_steps_for(data.manifest, dataset)
    with runner_for(runner, configuration, **for_runner) as tasks:
        tasks.stage(data)
        loaded, _ = choose_backend(tasks, backend, loaded)
        scores = driver.score(tasks, data, loaded, split, classes=classes.getvalue(), beam=str(beam))

    loss, accuracy = loss_and_accuracy(scores)
    return {
        "accuracy": accuracy,
        "loss": loss,
        "samples": data.manifest.samples(split),
        "split": split,
        "iteration": loaded.facts.iteration,
        "classes": list(known.classes),
        **figures_for(known, scores),
    }
