"""Which images a checkpoint was trained on, by their identities and their thumbnails."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cnn_mr.checkpoints import thumbnail_file
from cnn_mr.checkpoints.checkpoint import Checkpoint, Metadata, Seen
from cnn_mr.datasets.copy_sets import CopySets, Mask, reached
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.identities import GIVEN, KEY, STORED, Identities
from cnn_mr.datasets.near_copies import hashes_of, pairs_among
from cnn_mr.datasets.signatures import CROWD, Signatures
from cnn_mr.datasets.thumbnails import thumbnails_of
from cnn_mr.errors import Error
from cnn_mr.storage import Local, Location

log = logging.getLogger(__name__)


def seen_after(dataset: DataSet, init: Checkpoint | None) -> Seen | None:
    """What a run on this data set will have seen. None if that is not known."""
    if (trained_on := dataset.identities("train")) is None:
        return None
    earlier = Seen._make(map(np.asarray, (init and init.seen) or Seen()))
    identities = np.union1d(np.asarray(earlier.identities), trained_on[:, [GIVEN, STORED]])
    if not (signatures := (stored := dataset.signatures("train")) or _from_shards(dataset, "train")):
        return earlier._replace(identities=identities)
    # No picture has the label 0, so nothing is taken for a copy of one in a crowd.
    thumbnails, labels = signatures.thumbnails, np.where(signatures.sets == CROWD, 0, signatures.labels)
    cleared = _held_out(dataset, trained_on) if stored else Seen().cleared
    if earlier.has_thumbnails:
        thumbnails = np.concatenate([np.asarray(earlier.thumbnails), thumbnails])
        labels = np.concatenate([np.asarray(earlier.labels), labels])
        _, rows = np.unique(hashes_of(thumbnails) + labels, return_index=True)
        thumbnails, labels = thumbnails[rows], labels[rows]
        cleared = np.intersect1d(np.asarray(cleared), np.asarray(earlier.cleared))
    return Seen(identities, thumbnails, labels, cleared)


def _held_out(dataset: DataSet, trained_on: Identities) -> Identities:
    """Those of the other splits that are connected with no training image."""
    others = [dataset.identities(split) for split in dataset.manifest.class_counts if split != "train"]
    rows = np.concatenate([trained_on[:0], *(rows for rows in others if rows is not None)])
    return np.unique(rows[~np.isin(rows[:, KEY], trained_on[:, KEY]), GIVEN])


def _from_shards(dataset: DataSet, split: str) -> Signatures | None:
    """For a data set that stores none, if it has images and is on this machine."""
    is_local, holds = isinstance(dataset.folder, Local), dataset.manifest.holds
    if not is_local or not (holds == "photographs" or (holds == "pixels" and dataset.has_images)):
        return None
    thumbnails = np.concatenate(list(map(thumbnails_of, dataset.stored_images(split))))
    targets, rows = dataset.manifest.inputs.targets_of(dataset.labels(split)), np.arange(len(thumbnails))
    return Signatures.of(thumbnails, targets, CopySets.of(rows, pairs_among(thumbnails), targets), rows)


def trained_on(metadata: Metadata, locate: Callable[[str], Location], *elsewhere: str) -> DataSet | None:
    """A checkpoint's data set, if it is at one of the addresses `elsewhere`, or still where it was."""
    for address in filter(None, [*elsewhere, metadata.dataset]):
        with suppress(Error):
            if (dataset := DataSet.open(locate(address))).manifest.fingerprint == metadata.fingerprint:
                return dataset
    return None


def with_seen(checkpoint: Checkpoint, locate: Callable[[str], Location], at_hand: DataSet | None = None) -> Checkpoint:
    """If it does not say all, its run does, or its data set, if that is `at_hand` or still where it was."""
    if checkpoint.seen and checkpoint.seen.has_thumbnails:
        return checkpoint
    if not (fingerprint := checkpoint.metadata.fingerprint):  # Another program's model belongs to no run.
        return replace(checkpoint, seen=checkpoint.seen or Seen())
    if checkpoint.seen and checkpoint.run and (seen := thumbnail_file.completed(checkpoint.seen, checkpoint.run)):
        return replace(checkpoint, seen=seen)
    is_at_hand = at_hand and at_hand.manifest.fingerprint == fingerprint
    with suppress(Error):
        dataset = at_hand if is_at_hand else trained_on(checkpoint.metadata, locate)
        if dataset and (seen := seen_after(dataset, checkpoint)):
            return replace(checkpoint, seen=seen)
    return checkpoint


def are_seen(checkpoint: Checkpoint, dataset: DataSet, split: str, locate: Callable[[str], Location]) -> Mask | None:
    """Which of the split's images it was trained on, or a near copy with their label. None if that is not known."""
    seen = with_seen(checkpoint, locate, dataset).seen
    if seen is None or (scored := dataset.identities(split)) is None:
        return None
    if seen.identities.nbytes and not seen.has_thumbnails:
        log.info("Without the model's run or data set, only exact copies of its training pictures are recognised.")
    found = np.asarray(np.isin(scored[:, [GIVEN, STORED]], np.asarray(seen.identities)).any(axis=1))
    rows = np.flatnonzero(~found & ~np.isin(scored[:, GIVEN], np.asarray(seen.cleared)))
    if len(rows) and seen.has_thumbnails and (signatures := dataset.signatures(split) or _from_shards(dataset, split)):
        thumbnails = np.concatenate([signatures.thumbnails[rows], np.asarray(seen.thumbnails)])
        labels = np.concatenate([signatures.labels[rows], np.asarray(seen.labels)])
        is_scored = np.arange(len(labels)) < len(rows)
        pairs = pairs_among(thumbnails, sought=is_scored)
        found[rows] = reached(~is_scored, pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]])[is_scored]
    return found
