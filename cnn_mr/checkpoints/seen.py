"""Which images a checkpoint was trained on, by their identities."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cnn_mr.checkpoints.checkpoint import Checkpoint, Metadata
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.identities import GIVEN, STORED, Identities
from cnn_mr.errors import Error
from cnn_mr.storage import Location

_NONE = np.zeros(0, np.uint64)


def seen_after(dataset: DataSet, init: Checkpoint | None) -> Identities | None:
    """What a run on this data set will have seen. None if that is not known."""
    if (trained_on := dataset.identities("train")) is None:
        return None
    earlier = _NONE if init is None or init.seen is None else np.asarray(init.seen)
    return np.union1d(earlier, trained_on[:, [GIVEN, STORED]])


def trained_on(metadata: Metadata, locate: Callable[[str], Location], *elsewhere: str) -> DataSet | None:
    """A checkpoint's data set, if it is at one of the addresses `elsewhere`, or still where it was."""
    for address in filter(None, [*elsewhere, metadata.dataset]):
        with suppress(Error):
            if (dataset := DataSet.open(locate(address))).manifest.fingerprint == metadata.fingerprint:
                return dataset
    return None


def with_seen(checkpoint: Checkpoint, locate: Callable[[str], Location], at_hand: DataSet | None = None) -> Checkpoint:
    """If it does not say, its data set does, if that is `at_hand` or still where it was."""
    if checkpoint.seen is not None:
        return checkpoint
    if not (fingerprint := checkpoint.metadata.fingerprint):  # Another program's model belongs to no run.
        return replace(checkpoint, seen=_NONE)
    is_at_hand = at_hand and at_hand.manifest.fingerprint == fingerprint
    with suppress(Error):
        if dataset := at_hand if is_at_hand else trained_on(checkpoint.metadata, locate):
            return replace(checkpoint, seen=seen_after(dataset, None))
    return checkpoint


def count_seen(checkpoint: Checkpoint, dataset: DataSet, split: str, locate: Callable[[str], Location]) -> int | None:
    """How many of the split's images it was trained on. None if that is not known."""
    if split == "train" and dataset.manifest.fingerprint == checkpoint.metadata.fingerprint:
        return dataset.manifest.samples(split)
    seen = with_seen(checkpoint, locate, dataset).seen
    if seen is None or (scored := dataset.identities(split)) is None:
        return None
    return int(np.isin(scored[:, [GIVEN, STORED]], np.asarray(seen)).any(axis=1).sum())


def seen_warning(seen: int | None, samples: int, split: str) -> str | None:
    if not seen or split == "train":
        return None
    return f"The model was trained on {seen:,} of these {samples:,} samples, so it scores better than on new ones."
