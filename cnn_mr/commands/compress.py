"""`compress`: a smaller and faster network from a trained one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from cnn_mr.checkpoints.checkpoint import Metadata
from cnn_mr.checkpoints.run import DATASET, Run, files_read
from cnn_mr.checkpoints.seen import with_seen
from cnn_mr.commands import command, scored, sources
from cnn_mr.commands.evaluate import evaluate, figures_on
from cnn_mr.commands.opening import model_here, open_to_use
from cnn_mr.commands.options import ComputingOptions, DataOptions, Model, Overwrite, RunnerOptions, Samples, Split
from cnn_mr.commands.prepare import Preparation
from cnn_mr.commands.scored import ScoringOptions
from cnn_mr.commands.sources import Given, called
from cnn_mr.commands.train import train
from cnn_mr.commands.train_data import data_for, nothing_left_waiting, started_over
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.readers.options import ReadingOptions
from cnn_mr.datasets.source import choose_split
from cnn_mr.errors import Error
from cnn_mr.models import low_rank
from cnn_mr.options import Address, Callback, Flag, Keyword, Number, Whole
from cnn_mr.progress import Meter
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage.outputs import Output
from cnn_mr.tasks import task_for
from cnn_mr.training.defaults import for_compressed
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.request import Request
from cnn_mr.training.start import first_model

log = logging.getLogger(__name__)

_REPLACE = "Pass --overwrite to replace it, or choose another --out."
# What a run that is not fine-tuned keeps of the original's.
_INHERITED = (
    "recipe",
    "inputs",
    "fingerprint",
    "shards",
    "dataset",
    "code",
    "origin",
    "temperature",
    "shifts",
    "thresholds",
)


class CompressOptions(ComputingOptions, ScoringOptions):
    checkpoint: Model
    dataset: Samples
    out: Annotated[Address, Flag("The folder for the smaller network.", "RUN")]
    share: Annotated[Number, Field(gt=0, lt=1), Flag("How much of each large matrix's size to keep.", "FRACTION")] = 0.4
    iterations: Annotated[Whole, Flag("Fine-tune for this many.", "N")] = 0
    split: Split = None
    overwrite: Overwrite = False
    progress: Annotated[Callback, Keyword("As for `train`.")] = None


@command
def compress(options: CompressOptions) -> dict[str, Any]:
    """Rebuild dense and recurrent weights as low-rank factors, which are faster.

    The result has the size, the speed on this machine and the scores, `before`, `after` and perhaps `fine_tuned`.
    It scores what `evaluate` would. To fine-tune on a source that has no splits, it holds some out and scores those.
    """
    checkpoint, run = options.checkpoint, _run_for(options)
    original = open_to_use(checkpoint, options.storage, options.code, options.preprocessing)
    original = original.with_code(read_modules(options.code), checkpoint).for_inference()
    if original.metadata.inputs.kind == MASKS:
        raise Error(
            f"{checkpoint} is for masks, and only dense and recurrent layers can be compressed.\n"
            "For a faster network, train from a smaller --init."
        )
    if not low_rank.ranks(original, options.share):
        raise Error(
            f"{checkpoint} has no whole dense or recurrent matrix that is large enough for --share {options.share:g}."
        )
    with nothing_left_waiting(run), _training_data(options, original, run) as data:
        given, split = _to_score(options, data)
        with scored.opened(given, split, original, checkpoint, options) as samples:
            original = samples.model.for_labels(samples.data.manifest.inputs.classes)
            original = replace(original, checkpoint=with_seen(original.checkpoint, options.locate, data))
            smaller, rebuilt = low_rank.factored(original, options.share)
            first = _first_model(smaller, original, data, options)
            here = options.backend if options.runner in ("inline", "local") else "auto"
            models = [model_here(model, here, threads=1) for model in (original, smaller)]
            seconds = low_rank.seconds_a_sample(models, {layer.entry for layer in rebuilt})
            scores = [
                figures_on(samples._replace(model=model), checkpoint, options.backend)
                for model in (original, first.for_inference())
            ]
            run.restrict_to(samples.readers(run.folder))
        if data:
            run.restrict_to(data.folder.readers(run.folder))
        with run.claimed():
            if run.iterations:  # Another command has been quicker.
                raise Error(f"{options.out} already holds a run.\n{_REPLACE}")
            is_scored = data is not None and isinstance(given, str) and given == str(data.folder)
            if data:
                data = started_over(run, data)
            else:
                run.clear()
            run.store(first.checkpoint.amended(dataset=data.address if data else first.metadata.dataset))
    last = str(run.path(0))
    if data and options.iterations:
        shared = options.keywords(ComputingOptions, RunnerOptions)
        status = train(str(data.folder), options.out, resume=True, progress=options.progress, **shared)
        given, reading = (str(data.folder), {}) if is_scored else (given, options.keywords(ReadingOptions))
        last = status["chosen_checkpoint"]
        scores.append(evaluate(last, given, split=samples.split, sparse=True, **shared, **reading))

    def figures(which: int, result: dict[str, Any]) -> dict[str, Any]:
        names = "accuracy", "accuracy_interval", "samples", "loss", *(metric.key for metric in original.task.metrics)
        return {
            "parameters": models[which].graph.size,
            "rebuilt_microseconds": 1e6 * seconds[which][0],
            "microseconds": 1e6 * seconds[which][1],
            **{name: result[name] for name in names},
        }

    return {
        "checkpoint": last,
        "split": samples.split,
        "backend": models[0].metadata.backend,
        "layers": [{"name": name, "rank": rank, "weights": list(weights)} for name, _, rank, weights in rebuilt],
        "network_speed_up": seconds[0][1] / seconds[1][1],
        "speed_up": seconds[0][0] / seconds[1][0],
        "before": figures(0, scores[0]),
        "after": figures(1, scores[1]),
        "fine_tuned": figures(1, scores[2]) if options.iterations else None,
    }


def _run_for(options: CompressOptions) -> Run:
    """Refuses an `out` that is in use."""
    files = [*options.code, *([options.dataset] if isinstance(options.dataset, str) else [])]
    inputs = [*map(options.locate, files), *files_read(options.locate(options.checkpoint))]
    run = Run(Output(options.locate(options.out).absolute(), inputs, options.overwrite))
    if run.has_begun() or (options.overwrite and (run.folder / DATASET).kind() != "missing"):
        run.disregard(_REPLACE)
    return run


@contextmanager
def _training_data(options: CompressOptions, model: TrainingModel, run: Run) -> Iterator[DataSet | None]:
    """What the new run is on. A source is prepared into it only to fine-tune, as `train` would."""
    inputs, given = model.metadata.inputs, sources.as_dataset(options.dataset, options)
    if given or not options.iterations:
        yield given if given and (options.iterations or _has_the_classes(model, given)) else None
        return
    reading = options.reading.for_model(inputs).keywords(ReadingOptions)
    size, window = (inputs.shape[1:], None) if model.task.takes_images else (None, inputs.shape.width)
    asked = DataOptions.model_construct(**options.keywords(RunnerOptions), **reading, size=size)
    preparation = Preparation(
        [options.dataset],
        asked,
        Meter("Read"),
        window=window,
        keeps_photographs=True,
        levels=inputs.levels,
        known=inputs.classes,
    )
    with data_for(None, preparation, run, dry_run=False) as data:
        yield data


def _has_the_classes(model: TrainingModel, data: DataSet) -> bool:
    classes = data.manifest.inputs.classes
    return model.for_labels(classes).metadata.inputs.classes == classes


def _to_score(options: CompressOptions, data: DataSet | None) -> tuple[Given, str | None]:
    """Those that `evaluate` would, unless they are to be trained on."""
    if not (data and options.iterations):
        return options.dataset, options.split
    manifest, name = data.manifest, called(options.dataset)
    if (split := choose_split(manifest.class_counts, options.split, name)) == "train":
        raise Error(
            f"the training samples of {name} cannot judge a network that is fine-tuned on them.\n"
            "Give it a validation or test split to score, or leave out --iterations."
        )
    was_cut = split == "validation" and manifest.splitting and manifest.splitting.validation is not None
    if not was_cut or sources.as_dataset(options.dataset, options):
        return options.dataset, split
    log.info("Scoring on %s samples of %s, which fine-tuning leaves out.", f"{manifest.samples(split):,}", name)
    return str(data.folder), split


def _first_model(
    smaller: TrainingModel, original: TrainingModel, data: DataSet | None, options: CompressOptions
) -> TrainingModel:
    """Without `data`, it is a run on the original's data set."""
    origin = options.checkpoint
    if data:
        original.task.check_inputs(task_for(data.manifest.inputs), origin, called(options.dataset))
        if not _has_the_classes(original, data):
            raise Error(
                f"{called(options.dataset)} has other classes than {origin}.\nFine-tune on those that it knows."
            )
        overrides = {"stop.iterations": options.iterations} if options.iterations else {}
        request = Request(overrides=overrides, init=Pretrained(smaller, origin), code=original.checkpoint.code)
        first = first_model(request, data)
    else:
        inherited = {name: getattr(smaller.metadata, name) for name in _INHERITED}
        metadata = Metadata(**inherited, network=origin, backend="auto", init=smaller.checkpoint.weights_sha256)
        first = replace(smaller, checkpoint=replace(smaller.checkpoint, metadata=metadata))
    return first.with_settings(local_sgd=for_compressed(first.recipe.local_sgd))
