"""Settles what an ONNX file leaves open by labelled pictures: how its pixels are scaled, and its classes' names."""

import logging
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.commands.opening import model_here
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.labels import VALUES
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.shard import Shard, write_shard
from cnn_mr.datasets.source import DEFAULT_KIND, Images, Labels, Rows
from cnn_mr.errors import Error
from cnn_mr.mapreduce.shards import shards_of
from cnn_mr.models.importing.conventions import CONVENTIONS
from cnn_mr.models.importing.imported import numbered_classes
from cnn_mr.storage.temporary import temporary_folder
from cnn_mr.tasks import task_for
from cnn_mr.training.convention_trial import Outcome, by_answers, by_features
from cnn_mr.training.expectations import announce, expectation_of, with_convention
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

# Each convention takes one pass over so many pictures.
TRIED_SAMPLES = 256


class Sample(NamedTuple):
    """Where the pictures to try conventions on come from."""

    dataset: DataSet
    split: str
    is_scored: bool = False

    def called(self, count: int) -> str:
        if self.is_scored:
            return f"{count} of the scored pictures themselves, which flatters the score a little"
        return f"{count} {'training' if self.split == 'train' else self.split} pictures"


def is_open(model: TrainingModel) -> bool:
    """Whether its convention is only assumed."""
    return bool((expectation := expectation_of(model)) and expectation.basis == "assumption")


def split_to_try(splits: Collection[str], scored: str) -> str | None:
    """None if only the scored pictures can serve."""
    return next((split for split in ("train", "validation") if split in splits and split != scored), None)


def spread_over(samples: int, most: int = TRIED_SAMPLES) -> Rows:
    """Evenly, since a source may list its pictures class by class."""
    return np.arange(count := min(most, samples)) * samples // max(1, count)


def with_names(model: TrainingModel, given: Inputs, shown: object) -> TrainingModel:
    """A file that names no outputs gets the names of as many labels, in the order in which its makers number them."""
    if names := _names_for(model, given):
        listed = ", ".join(f"{number} is {name}" for number, name in enumerate(names[:3]))
        log.info(
            "%s has no names for its outputs, so they get the labels' in order: %s%s",
            shown,
            listed,
            "…" if names[3:] else ".",
        )
    return model.with_inputs(model.metadata.inputs.changed(classes=names)) if names else model


def _names_for(model: TrainingModel, given: Inputs) -> tuple[str, ...]:
    own, expectation = model.metadata.inputs, expectation_of(model)
    is_unnamed = own.classes == numbered_classes(len(given.classes)) and set(given.classes) != set(own.classes)
    if not (expectation and is_unnamed and own.kind == given.kind):
        return ()
    if expectation.basis == "export":
        return given.classes
    # Keras and torchvision sort class folders' names as text. Tags have no such rule.
    return tuple(sorted(given.classes)) if own.kind == DEFAULT_KIND else ()


def settled(model: TrainingModel, source: Sample, shown: object) -> TrainingModel:
    """With the convention that suits some of those pictures best.

    They are scored in this process and on its CPU, so that the runner and the back end cannot change the choice.
    """
    dataset, split, _ = source
    expectation, given = expectation_of(model), dataset.manifest.inputs
    if not (expectation and is_open(model) and task_for(given).takes_photographs and given.shape.channels in (1, 3)):
        announce(model, shown)
        return model
    names = dict.fromkeys([expectation.convention, *CONVENTIONS])
    tried = {name: changed for name in names if (changed := with_convention(model, CONVENTIONS[name]))}
    with sample_of(model, dataset, split) as sample:
        outcome, count = (
            _outcome({name: on_the_cpu(one) for name, one in tried.items()}, sample, dataset, split),
            sample.samples("train"),
        )
    style = ".1%" if outcome.measure == "accuracy" else ".3g"
    figures = ", ".join(f"{name} {figure:{style}}" for name, figure in outcome.figures.items())
    reason, convention = (
        f"nothing did clearly better on {source.called(count)} ({outcome.measure}: {figures})",
        CONVENTIONS[outcome.winner],
    )
    log.info(
        "%s is given %s, since %s. With the file, `predict` needs --preprocessing %s.",
        shown,
        convention.meaning,
        reason,
        outcome.winner,
    )
    chosen = with_convention(model, convention, convention=outcome.winner, reason=reason, basis="measurement")
    assert chosen
    return chosen


def _outcome(models: dict[str, TrainingModel], sample: Shard, dataset: DataSet, split: str) -> Outcome:
    """The file's own head judges if it is for these very labels, or may be and does far better than guessing."""
    first, given, labels = next(iter(models.values())), dataset.manifest.inputs, sample.labels("train")
    own = first.for_labels(given.classes).metadata.inputs
    names = _names_for(first, given)
    if own.kind == given.kind and set(given.classes) <= set(names or own.classes):
        task = task_for(own.changed(classes=names or own.classes))
        outcome = by_answers(models, sample, task.numbers_for(dataset.manifest, split, "", ""))
        if (
            own.kind != DEFAULT_KIND
            or set(given.classes) == set(own.classes)
            or _beats_guessing(outcome.figures[outcome.winner], labels)
        ):
            return outcome
    return by_features(models, sample, as_numbers(labels, given))


def _beats_guessing(accuracy: float, labels: Labels) -> bool:
    guessed = np.bincount(labels).max() / len(labels)
    return bool(accuracy == 1 or accuracy > guessed + 3 * math.sqrt(guessed * (1 - guessed) / len(labels)))


def as_numbers(labels: Labels, given: Inputs) -> NDArray[np.float64]:
    """A column for each class, tag or quantity. An unknown tag counts as absent."""
    targets = task_for(given).targets(labels, 1)
    if targets.ndim == 1:
        return np.asarray(targets[:, None] == np.unique(targets), np.float64)
    return np.asarray(targets if given.kind == VALUES else targets > 0, np.float64)


def on_the_cpu(model: TrainingModel) -> TrainingModel:
    try:
        return model_here(model.for_inference(), "native")
    except Error:
        return model_here(model.for_inference(), "numpy")


@contextmanager
def sample_of(model: TrainingModel, dataset: DataSet, split: str) -> Iterator[Shard]:
    """As the network takes them. Samples are shuffled among the shards, so the first few shards stand for all."""
    labels: list[Labels] = []
    images: list[Images] = []
    inputs = model.metadata.inputs
    for address in shards_of(dataset):
        if (rows := spread_over(address.entry.samples.get(split, 0), TRIED_SAMPLES - len(images))).size:
            with address.opened() as shard:
                labels.append(shard.labels(split)[rows])
                images += (model.loader(shard).image(split, row)[None] for row in rows.tolist())
    with temporary_folder() as folder:
        entry = write_shard(folder / "sample", inputs.shape, {"train": (np.concatenate(labels), images)})
        yield Shard(0, folder / "sample", entry)
