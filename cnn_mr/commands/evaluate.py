"""`evaluate`: how well a checkpoint does on a split."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.checkpoints.seen import count_seen, seen_warning
from cnn_mr.commands import command, sources
from cnn_mr.commands.opening import open_to_use
from cnn_mr.commands.options import Beam, ComputingOptions, Model, RunnerOptions, Samples, SkipBad, Stages, check_beam
from cnn_mr.datasets import corpus, splits
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.readers.options import ReadingOptions
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import choose_split
from cnn_mr.datasets.spool import Decoding, Spool
from cnn_mr.datasets.writer import contents_of, write_shards
from cnn_mr.mapreduce.jobs.listing import RemoteLister
from cnn_mr.mapreduce.jobs.probe import choose_backend
from cnn_mr.mapreduce.jobs.scoring import Scoring, score
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.models.inference import loss_and_accuracy
from cnn_mr.options import Flag, Keyword, Switch, Text
from cnn_mr.progress import Meter
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.tasks import task_class
from cnn_mr.tasks.intervals import interval

log = logging.getLogger(__name__)

# The `split` of a source that has none.
WHOLE = "all"


class EvaluateOptions(ComputingOptions, ReadingOptions, RunnerOptions):
    checkpoint: Model
    dataset: Samples
    split: Annotated[Text | None, Flag("The samples to score.", "train|validation|test")] = "test"
    beam: Beam = 1
    stages: Stages = 1
    skip_bad: SkipBad = False
    sparse: Annotated[
        Switch, Keyword("Give `confusion` as [true, predicted, samples] for each cell that is not zero.")
    ] = False


@command
def evaluate(options: EvaluateOptions) -> dict[str, Any]:
    """Measure how well a model does on one split.

    A source that has no test split is scored on its validation split, or else whole. Classes are matched by name.
    `confusion[true][predicted]` counts samples, in the order of `classes`. Texts get a `character_error_rate` instead,
    and their `accuracy` counts those that are right as a whole. Language gets `bits_per_character`, tags
    `mean_average_precision`, and quantities `mae`, `rmse` and `r2`. `seen` counts the images that it was trained on.
    """
    checkpoint, dataset, split = options.checkpoint, options.dataset, options.split
    model = open_to_use(checkpoint, options.storage, options.code)
    model = model.with_code(read_modules(options.code), checkpoint).for_inference(options.stages)
    check_beam(options.beam, model.task, checkpoint)
    with options.open_runner() as runner, Workspace(RemoteLister(runner)) as workspace:
        if data := sources.as_dataset(dataset, options):
            split = choose_split(data.manifest.class_counts, split, dataset)
        else:
            data, split = _as_scored(options, model.metadata.inputs, runner, workspace)
        classes = model.numbers_for(data.manifest, split, checkpoint, sources.called(dataset))
        model.task.check_labels(model.graph, data.manifest, sources.called(dataset))
        runner.stage(data)
        model, _ = choose_backend(runner, options.backend, model)
        meter = Meter("Scored", "pictures" if model.task.takes_images else "samples")
        [scores] = score(runner, [Trial(model, data)], Scoring(split, [classes], options.beam), meter)
        seen = count_seen(model.checkpoint, data, split, options.locate)

    if warning := seen_warning(seen, data.manifest.samples(split), split):
        log.warning("%s", warning)
    figures = model.task.figures([shard.counts for shard in scores])
    if "confusion" in figures:
        rows = figures["confusion"].rows()
        figures["confusion"] = _cells(rows) if options.sparse else [row.tolist() for row in rows]
    loss, accuracy = loss_and_accuracy(scores)
    return {
        "accuracy": accuracy,
        "accuracy_interval": interval(accuracy, model.task.trials(data.manifest.samples(split))),
        "loss": loss,
        "samples": data.manifest.samples(split),
        "seen": seen,
        "split": split,
        "iteration": model.metadata.iteration,
        "kind": model.metadata.inputs.kind,
        "classes": list(model.metadata.inputs.classes),
        **figures,
    }


def _cells(rows: Iterable[NDArray[np.int64]]) -> list[list[int]]:
    return [[true, int(column), int(row[column])] for true, row in enumerate(rows) for column in row.nonzero()[0]]


def _as_scored(options: EvaluateOptions, inputs: Inputs, runner: Runner, workspace: Workspace) -> tuple[DataSet, str]:
    """One split of a source as a temporary data set, with the very pixels that `predict` would take, and its name."""
    reading, wanted = options.reading.for_model(inputs), None if options.split == "test" else options.split
    [given] = sources.listed([options.dataset], options, reading, runner, workspace)
    preparing = partial(sources.preparer_for, runner, options, Meter("Read"))
    if file := sources.text_in(given):
        contents, rows = corpus.cut(
            file, {"train": corpus.read(file, reading.encoding)}, inputs.shape.width, None, None
        )
        split, preparer = WHOLE, workspace.enter_context(preparing(None))
    else:
        samples = sources.read(given, "source", reading)
        split = choose_split(samples.split_names, wanted, sources.called(options.dataset))
        chosen, task = samples.of_split(split).as_split("train"), task_class(kind := samples.targets.kind)
        preparer = workspace.enter_context(preparing(chosen))
        target = Target.of(inputs) if inputs.shape.channels in (1, 3) else Target()
        spool = Spool(chosen, Decoding(target._replace(bits=reading.bits), "pixels", options.skip_bad), preparer, task)
        for path, cause in spool.skipped:
            log.warning("Skipped %s, which %s.", path, cause)
        rows, scored = spool.rows, inputs.changed(kind=kind, shape=spool.inputs().shape)
        contents = contents_of(spool, scored, task.stored(spool.samples.targets, rows["train"]))
        split = WHOLE if samples.split_names == ["train"] and not wanted else split
    shards = splits.default_shards(len(rows["train"]), inputs.is_large)
    manifest, files = write_shards(contents, {split: np.array_split(rows["train"], shards)}, preparer.write)
    preparer.folder.put(files)
    return DataSet(preparer.folder, manifest, temporary=True), split
