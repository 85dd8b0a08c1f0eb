"""Carries what a user's own model knows of its classes or tags over to a run whose data have other ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnn_mr.checkpoints.checkpoint import Choice, Metadata
from cnn_mr.datasets.labels import MASKS, TAGS
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.readers.classes import LEAST_LETTERS, loosely
from cnn_mr.datasets.readers.labels.sheet import listed
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.errors import Error
from cnn_mr.models import imagenet
from cnn_mr.models.importing.imported import numbered_classes
from cnn_mr.storage.arrays import AnyArray
from cnn_mr.training.kept_classes import head_arrays
from cnn_mr.training.recipe import TrainingModel

_MOST_NAMED = 12


class Update(NamedTuple):
    """`kept` has the old model's name for each class that both have, by the data's name for it."""

    origin: str
    nouns: str
    kept: dict[str, str]
    added: Sequence[str]
    dropped: Sequence[str]

    def require_old_classes(self) -> None:
        """Data that share none are plainly for another task. Others may be that, or only the latest batch."""
        if self.kept and self.dropped:
            raise Error(
                f"the data have no training pictures of {len(self.dropped):,} of the "
                f"{len(self.kept) + len(self.dropped):,} {self.nouns} of {self.origin}, which the new model would "
                f"forget: {_named(self.dropped)}.\n"
                "Add pictures of them, as by giving the old source too, or pass --drop-classes to go on without them."
            )

    def choices(self) -> tuple[Choice, ...]:
        renamed = [f"{old} to {new}" for new, old in self.kept.items() if old != new]
        changes = {"added": self.added, "dropped": self.dropped, "renamed": renamed}
        if not (said := "; ".join(f"{verb} {_named(names)}" for verb, names in changes.items() if names)):
            return ()
        reason = f"the data share none with {self.origin}"
        if self.kept:
            reason = f"the data share {len(self.kept):,} with {self.origin}, whose weights those start from"
        return (Choice(subject=self.nouns.capitalize(), choice=said, reason=reason),)


def update_of(old: Metadata, origin: str, manifest: Manifest) -> Update | None:
    """None unless the model has a user's classes or tags, and the data are new ones of that kind."""
    known, given = old.inputs, manifest.inputs
    if known.kind != given.kind or known.kind not in (DEFAULT_KIND, TAGS, MASKS) or not _has_users_classes(old):
        return None
    if old.fingerprint == manifest.fingerprint:
        return None
    trained = [name for name, count in zip(given.classes, manifest.class_counts["train"], strict=True) if count]
    kept = _matched(trained, known.classes)
    taken = set(kept.values())
    added, dropped = [name for name in trained if name not in kept], [n for n in known.classes if n not in taken]
    return Update(origin, "tags" if known.kind == TAGS else "classes", kept, added, dropped)


def _has_users_classes(model: Metadata) -> bool:
    """Unlike a network that was pretrained on a thousand, or another program's file that only numbers its outputs."""
    classes, origin = model.inputs.classes, model.origin
    is_our_export = origin and origin.name.lower().endswith(".onnx") and not origin.expectation
    if model.fingerprint or is_our_export:
        return classes != imagenet.names()
    return len(classes) < imagenet.COUNT and classes != numbered_classes(len(classes))


def _matched(names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """As splits' names are: exactly, or else loosely where that leaves no doubt."""

    def by_loose_name(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, list[str]]:
        found = dict[str, list[str]]()
        for name in set(ours).difference(theirs):
            if len(name) >= LEAST_LETTERS or name.isdigit():
                found.setdefault(loosely(name), []).append(name)
        return found

    new, old = by_loose_name(names, known), by_loose_name(known, names)
    pairs = {new[key][0]: old[key][0] for key in new.keys() & old.keys() if len(new[key]) == len(old[key]) == 1}
    pairs |= {name: name for name in set(names).intersection(known)}
    return {name: pairs[name] for name in names if name in pairs}


def _named(names: Sequence[str]) -> str:
    return listed(names, _MOST_NAMED)


def with_kept_outputs(model: TrainingModel, old: TrainingModel, update: Update) -> TrainingModel:
    """Its new head has the old one's weights for the classes that both have, if the two heads are built alike."""
    ours, theirs = head_arrays(model), head_arrays(old)
    forms = [[array.shape[1:] for array in arrays.values()] for arrays in (ours, theirs)]
    if not (model.metadata.new_head and update.kept and ours and forms[0] == forms[1]):
        return model
    rows, old_rows = _numbers(model, list(update.kept)), _numbers(old, list(update.kept.values()))
    weights = model.checkpoint.weights | {name: array.copy() for name, array in ours.items()}
    for name, array in zip(ours, theirs.values(), strict=True):
        weights[name][rows] = array[old_rows]
    reference = _reference_for(old, rows, old_rows) if model.graph.input == old.graph.input else {}
    return model.with_values(model.graph.flat(weights), reference=reference).amended(kept_outputs=tuple(rows))


def _reference_for(old: TrainingModel, rows: Sequence[int], old_rows: Sequence[int]) -> dict[str, AnyArray]:
    """The part that is of the kept classes, with their new numbers. It holds until the other layers train."""
    if not (reference := old.checkpoint.reference) or old.metadata.inputs.kind != DEFAULT_KIND:
        return {}
    numbers = np.full(old.task.outputs, -1, np.int32)
    numbers[old_rows] = rows
    classes = numbers[np.asarray(reference["classes"])]
    kept = {"embeddings": np.asarray(reference["embeddings"])[classes >= 0], "classes": classes[classes >= 0]}
    return {**reference, **kept} if len(kept["classes"]) else {}


def _numbers(model: TrainingModel, names: Sequence[str]) -> list[int]:
    numbers = {name: number for number, name in enumerate(model.metadata.inputs.classes)}
    return [numbers[name] for name in names]
