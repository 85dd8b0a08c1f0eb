"""Settles what an ONNX file leaves open by labelled pictures: how its pixels are scaled, and its classes' names."""

import logging
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from cnn_mr.commands.trial_sample import as_numbers, on_the_cpu, sample_of
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.labels import VALUES
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.shard import Shard
from cnn_mr.datasets.source import DEFAULT_KIND, Labels
from cnn_mr.errors import Error
from cnn_mr.models.importing.conventions import CONVENTIONS
from cnn_mr.models.importing.imported import numbered_classes
from cnn_mr.tasks import task_for
from cnn_mr.training.convention_trial import Outcome, by_answers, by_features
from cnn_mr.training.expectations import announce, expectation_of, shaping, with_convention
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)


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


def with_names(model: TrainingModel, data: DataSet, split: str, shown: object, source: object) -> TrainingModel:
    """A file that names no outputs gets the names of as many labels, in the order in which its makers number them."""
    inputs, given, expectation = model.metadata.inputs, data.manifest.inputs, expectation_of(model)
    if not expectation or inputs.classes != numbered_classes(len(inputs.classes)):
        return model
    if names := _names_for(model, given):
        first = ", ".join(f"{number} is {name}" for number, name in enumerate(names[:3]))
        end = "…" if names[3:] else "."
        log.info("%s has no names for its outputs, so they get the labels' in order: %s%s", shown, first, end)
        return model.with_inputs(inputs.changed(classes=names))
    if inputs.kind != given.kind or inputs.kind == VALUES:
        return model
    counts = zip(given.classes, data.manifest.class_counts[split], strict=True)
    if unmatched := [name for name, count in counts if count and name not in inputs.classes]:
        raise Error(
            f"{shown} has no names for its {len(inputs.classes):,} outputs, so none is known to be "
            f"`{unmatched[0]}` of {source}.\nLabel the pictures with the outputs' numbers, from 0, "
            "or list the names as JSON in the file's metadata `classes`."
        )
    has_every_number = inputs.kind == DEFAULT_KIND and set(given.classes) == set(inputs.classes)
    if has_every_number and len(inputs.classes) > 10 and expectation.basis != "export":
        log.info(
            "Label 2 is taken for output 2 of %s. If it was trained on class folders, which sort as 0, 1, 10, 11…, "
            "list that order as JSON in its metadata `classes`.",
            shown,
        )
    return model


def _names_for(model: TrainingModel, given: Inputs) -> tuple[str, ...]:
    inputs, expectation = model.metadata.inputs, expectation_of(model)
    is_unnamed = inputs.classes == numbered_classes(len(given.classes)) and set(given.classes) != set(inputs.classes)
    if not (expectation and is_unnamed and inputs.kind == given.kind):
        return ()
    if expectation.basis == "export":
        return given.classes
    # Keras and torchvision sort class folders' names as text. Tags have no such rule.
    return tuple(sorted(given.classes)) if inputs.kind == DEFAULT_KIND else ()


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
    tried = {name: on_the_cpu(changed) for name in names if (changed := with_convention(model, CONVENTIONS[name]))}
    with sample_of(model, dataset, split) as sample:
        outcome = _outcome(tried, sample, dataset, split)
    style = ".1%" if outcome.measure == "accuracy" else ".3g"
    figures = ", ".join(f"{name} {figure:{style}}" for name, figure in outcome.figures.items())
    reason = f"nothing did clearly better on {source.called(sample.samples('train'))} ({outcome.measure}: {figures})"
    convention = CONVENTIONS[outcome.winner]
    advice = f"With the file, `predict` needs --preprocessing {outcome.winner}."
    log.info("%s is given %s, since %s. %s %s", shown, convention.meaning, reason, shaping(model), advice)
    chosen = with_convention(model, convention, convention=outcome.winner, reason=reason, basis="measurement")
    assert chosen
    return chosen


def _outcome(models: dict[str, TrainingModel], sample: Shard, dataset: DataSet, split: str) -> Outcome:
    """The file's own head judges if it is for these very labels, or may be and does far better than guessing."""
    first, given, labels = next(iter(models.values())), dataset.manifest.inputs, sample.labels("train")
    inputs = first.for_labels(given.classes).metadata.inputs
    classes = _names_for(first, given) or inputs.classes
    if inputs.kind == given.kind and set(given.classes) <= set(classes):
        task = task_for(inputs.changed(classes=classes))
        outcome = by_answers(models, sample, task.numbers_for(dataset.manifest, split, "", ""))
        is_for_them = inputs.kind != DEFAULT_KIND or set(given.classes) == set(inputs.classes)
        if is_for_them or _beats_guessing(outcome.figures[outcome.winner], labels):
            return outcome
    return by_features(models, sample, as_numbers(labels, given))


def _beats_guessing(accuracy: float, labels: Labels) -> bool:
    guessed = np.bincount(labels).max() / len(labels)
    return bool(accuracy == 1 or accuracy > guessed + 3 * math.sqrt(guessed * (1 - guessed) / len(labels)))
