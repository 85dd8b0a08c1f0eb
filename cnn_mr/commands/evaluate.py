"""`evaluate`: how well a checkpoint does on a split."""

import logging
from typing import Annotated, Any

import numpy as np

from cnn_mr.checkpoints.seen import count_seen, seen_warning
from cnn_mr.commands import command, conventions, sources
from cnn_mr.commands.opening import open_to_use
from cnn_mr.commands.options import (
    Beam,
    ComputingOptions,
    Model,
    Preprocessing,
    RunnerOptions,
    Samples,
    Stages,
    check_beam,
)
from cnn_mr.datasets import corpus, splits
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.readers.options import ReadingOptions
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.samples import Samples as Table
from cnn_mr.datasets.source import choose_split
from cnn_mr.datasets.spooling import Decoding
from cnn_mr.datasets.writer import Contents
from cnn_mr.mapreduce.jobs.decoding import spooled
from cnn_mr.mapreduce.jobs.listing import RemoteLister
from cnn_mr.mapreduce.jobs.probe import choose_backend
from cnn_mr.mapreduce.jobs.scoring import Scoring, score
from cnn_mr.mapreduce.jobs.writing import write_shards
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.models.inference import loss_and_accuracy, require_scored
from cnn_mr.options import Flag, Keyword, Switch, Text
from cnn_mr.progress import Meter
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.tasks import task_class
from cnn_mr.tasks.intervals import interval
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

# The `split` of a source that has none.
WHOLE = "all"


class EvaluateOptions(ComputingOptions, ReadingOptions, RunnerOptions):
    checkpoint: Model
    dataset: Samples
    split: Annotated[Text | None, Flag("The samples to score.", "train|validation|test")] = "test"
    beam: Beam = 1
    preprocessing: Preprocessing = ()
    stages: Stages = 1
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
    model = open_to_use(checkpoint, options.storage, options.code, options.preprocessing)
    model = model.with_code(read_modules(options.code), checkpoint).for_inference(options.stages)
    model = model.with_levels(options.levels(model.metadata.inputs.levels))
    check_beam(options.beam, model.task, checkpoint)
    with options.open_runner() as runner, Workspace(RemoteLister(runner)) as workspace:
        if data := sources.as_dataset(dataset, options):
            split = choose_split(data.manifest.class_counts, split, dataset)
            other = conventions.split_to_try(data.manifest.class_counts, split)
            sample = conventions.Sample(data, other) if other else None
        else:
            data, split, sample = _as_scored(options, model, runner, workspace)
        model = conventions.with_names(model, data.manifest.inputs, checkpoint)
        model = conventions.settled(model, sample or conventions.Sample(data, split, is_scored=True), checkpoint)
        classes = model.numbers_for(data.manifest, split, checkpoint, sources.called(dataset))
        model.task.check_labels(model.graph, data.manifest, sources.called(dataset))
        runner.stage(data)
        model, _ = choose_backend(runner, options.backend, model)
        meter = Meter("Scored", "pictures" if model.task.takes_images else "samples")
        [scores] = score(runner, [Trial(model, data)], Scoring(split, [classes], options.beam), meter)
        seen = count_seen(model.checkpoint, data, split, options.locate)

    if warning := seen_warning(seen, data.manifest.samples(split), split):
        log.warning("%s", warning)
    require_scored(samples := sum(shard.samples for shard in scores), split)
    figures = model.task.figures([shard.counts for shard in scores])
    if confusion := figures.get("confusion"):
        figures["confusion"] = (
            confusion.cells.tolist() if options.sparse else [row.tolist() for row in confusion.rows()]
        )
    loss, accuracy = loss_and_accuracy(scores)
    return {
        "accuracy": accuracy,
        "accuracy_interval": interval(accuracy, model.task.trials(samples)),
        "loss": loss,
        "samples": samples,
        "seen": seen,
        "split": split,
        "iteration": model.metadata.iteration,
        "kind": model.metadata.inputs.kind,
        "classes": list(model.metadata.inputs.classes),
        **figures,
    }


def _as_scored(
    options: EvaluateOptions, model: TrainingModel, runner: Runner, workspace: Workspace
) -> tuple[DataSet, str, conventions.Sample | None]:
    """One split of a source as a temporary data set, its name, and a few pictures of another to try conventions on."""
    inputs, wanted = model.metadata.inputs, None if options.split == "test" else options.split
    reading = options.reading.for_model(inputs)
    [given] = sources.listed([options.dataset], options, reading, runner, workspace)
    if file := sources.text_in(given):
        text = corpus.read(file, reading.encoding)
        contents, _ = corpus.cut(file, {"train": text}, inputs.shape.width, None, None)
        return (
            _written(contents, WHOLE, inputs, workspace.enter_context(sources.runner_for(None, runner, options))),
            WHOLE,
            None,
        )

    def decoded(chosen: Table, name: str, skip_bad: bool) -> DataSet:
        """With the very pixels that `predict` would take."""
        chosen, kind = chosen.as_split("train"), chosen.targets.kind
        writer = workspace.enter_context(sources.runner_for(chosen, runner, options))
        spool = spooled(writer, chosen, Decoding(Target.of(inputs), "pixels", skip_bad), Meter("Read"))
        for path, cause in spool.skipped:
            log.warning("Skipped %s, which %s.", path, cause)
        stored = task_class(kind).stored(spool.samples.targets, spool.rows["train"])
        contents = Contents(inputs.changed(kind=kind, shape=spool.inputs().shape), stored, spool.identities, spool)
        return _written(contents, name, inputs, writer)

    samples = sources.read(given, "source", reading)
    split = choose_split(samples.split_names, wanted, sources.called(options.dataset))
    name = WHOLE if samples.split_names == ["train"] and not wanted else split
    scored, other = (
        decoded(samples.of_split(split), name, options.skip_bad),
        conventions.split_to_try(samples.split_names, split),
    )
    if not (other and conventions.is_open(model)):
        return scored, name, None
    few = samples.of_split(other)
    return scored, name, conventions.Sample(decoded(few[conventions.spread_over(len(few))], other, True), other)


def _written(contents: Contents, split: str, inputs: Inputs, writer: Runner) -> DataSet:
    rows, folder = np.arange(len(contents.identities)), writer.depot.lasting_folder("prepare")
    dealt = {split: np.array_split(rows, splits.default_shards(len(rows), inputs.is_large))}
    manifest, files = write_shards(writer, contents, dealt, folder)
    folder.put(files)
    return DataSet(folder, manifest, temporary=True)
