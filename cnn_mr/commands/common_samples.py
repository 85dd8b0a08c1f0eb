"""The samples that `compare` scores: those that no model was trained on, and where each model finds them.

Runs that were prepared separately store a picture in other sizes, shards and splits. It is known by its identity and
its label, so that all models are marked against the same truth.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cnn_mr.checkpoints.checkpoint import Seen
from cnn_mr.commands.scored import ScoringOptions, seen_in
from cnn_mr.datasets.copy_sets import Mask
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.identities import GIVEN, KEY, STORED, Identities, identity_of_text
from cnn_mr.datasets.manifest import FILES
from cnn_mr.datasets.signatures import label_hashes
from cnn_mr.datasets.source import Rows
from cnn_mr.errors import Error
from cnn_mr.mapreduce.shards import shards_of
from cnn_mr.training.recipe import TrainingModel

ABSENT = -1


class Entrant(NamedTuple):
    """Its own `data` are what it was trained on, or what was made for it of `--dataset`. They may be gone."""

    name: str
    model: TrainingModel
    data: DataSet | None


class Seat(NamedTuple):
    """Where a model finds the samples. For each row of some splits, `rows` has its row in the common split."""

    data: DataSet
    rows: dict[str, Rows]

    def has(self, samples: int) -> Mask:
        return np.isin(np.arange(samples), np.concatenate([np.zeros(0, np.intp), *self.rows.values()]))


class Common(NamedTuple):
    """The `wanted` samples of one split, and each entrant's seat. Some model was trained on those that are `seen`."""

    data: DataSet
    split: str
    identities: Identities
    wanted: Mask
    seen: Mask
    seats: list[Seat]

    @property
    def samples(self) -> int:
        return int(self.wanted.sum())

    @property
    def groups(self) -> Rows:
        """For each wanted sample, the number that it shares with its copies and its group."""
        return np.unique(self.identities[self.wanted, KEY], return_inverse=True)[1]

    def has_any_of(self, data: DataSet, splits: Sequence[str]) -> bool:
        others = (_identities_in(data, split)[:, GIVEN] for split in filter(data.manifest.samples, splits))
        return any(np.isin(self.identities[self.wanted, GIVEN], given).any() for given in others)


def common_samples(entrants: Sequence[Entrant], splits: Sequence[str], options: ScoringOptions) -> Common | None:
    """Of these splits of the entrants' data sets, a test split that is mostly new to all, or else the most samples.

    Of several test splits, one that no run has validated on comes first.
    """
    datasets, finder = dict[str, DataSet](), _Finder(entrants, options)
    for data in (entrant.data for entrant in entrants if entrant.data):
        datasets.setdefault(data.manifest.fingerprint, data)
    found = (
        finder.common(data, split) for data in datasets.values() for split in filter(data.manifest.samples, splits)
    )

    def merit(common: Common) -> tuple[bool, bool, int]:
        is_test = common.split == "test" and 2 * common.samples >= len(common.wanted)
        validated = (rows for seat in common.seats for split, rows in seat.rows.items() if split != "test")
        is_shared = is_test and not any(common.wanted[rows[rows != ABSENT]].any() for rows in validated)
        return is_test, is_shared, common.samples

    return max((common for common in found if common.samples), key=merit, default=None)


def training_samples(data: DataSet) -> tuple[int, int]:
    """Their number, and a hash of them and their labels that does not depend on their size, order or shards."""
    keys = _identities_in(data, "train")[:, GIVEN] ^ _labels_in(data, "train")
    return len(keys), int(keys.sum())


@dataclass
class _Finder:
    entrants: Sequence[Entrant]
    options: ScoringOptions
    _keys: dict[tuple[str, str], Identities] = field(default_factory=dict)

    def common(self, data: DataSet, split: str) -> Common:
        identities = _identities_in(data, split)
        each = [seen_in(model, data, split, self.options) for _, model, _ in self.entrants]
        seen = np.any([np.zeros(len(identities), bool), *(mask for mask in each if mask is not None)], axis=0)
        seats = []
        for entrant, mask in zip(self.entrants, each, strict=True):
            seat = self._own_seat(entrant, data, split)
            is_known = mask is not None and entrant.model.task.takes_images
            if not (seen | seat.has(len(seen))).all() and is_known and _can_borrow(entrant, data, split, identities):
                seat = Seat(data, {split: np.arange(len(seen))})
            seats.append(seat)
        wanted = ~seen & np.all([seat.has(len(seen)) for seat in seats], axis=0)
        return Common(data, split, identities, wanted, seen, seats)

    def _own_seat(self, entrant: Entrant, data: DataSet, split: str) -> Seat:
        own = entrant.data
        if data.manifest.fingerprint == (own.manifest.fingerprint if own else entrant.model.metadata.fingerprint):
            return Seat(own or data, {split: np.arange(data.manifest.samples(split))})
        if not own:
            return Seat(data, {})
        splits = [name for name in own.manifest.class_counts if name != "train" or split == "train"]
        sizes = list(map(own.manifest.samples, splits))
        rows = np.full(sum(sizes), ABSENT)
        _, ours, theirs = np.intersect1d(self._unique(own, splits), self._unique(data, [split]), return_indices=True)
        rows[ours] = theirs
        return Seat(own, dict(zip(splits, np.split(rows, np.cumsum(sizes, dtype=int)), strict=False)))

    def _unique(self, data: DataSet, splits: Sequence[str]) -> Identities:
        """A key for each sample. Exact copies are counted off, so that each is matched once."""
        keys = np.concatenate([np.zeros(0, np.uint64), *(self._labelled(data, split) for split in splits)])
        order = np.argsort(keys, kind="stable")
        keys[order] += (np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])).astype(np.uint64)
        return keys

    def _labelled(self, data: DataSet, split: str) -> Identities:
        if (key := (data.manifest.fingerprint, split)) not in self._keys:
            self._keys[key] = _identities_in(data, split)[:, GIVEN] ^ _labels_in(data, split)
        return self._keys[key]


def _identities_in(data: DataSet, split: str) -> Identities:
    """Where they are not known, a sample is recognised only in this very data set."""
    if (known := data.identities(split)) is not None:
        return known
    first = np.uint64(identity_of_text(data.manifest.fingerprint + split))
    return np.column_stack([first + np.arange(data.manifest.samples(split), dtype=np.uint64)] * 3)


def _labels_in(data: DataSet, split: str) -> Identities:
    """Tiles' signatures say nothing of their masks."""
    if data.manifest.holds != "tiles" and (signatures := data.signatures(split)):
        return signatures.labels.astype(np.uint64)
    labels = []
    for address in shards_of(data):
        with address.opened() as shard:
            labels += [shard.labels(split)] if shard.samples(split) else []
    return label_hashes(data.manifest.inputs.targets_of(np.concatenate(labels))).astype(np.uint64)


def _can_borrow(entrant: Entrant, data: DataSet, split: str, identities: Identities) -> bool:
    """Whether another run's data set is fair to it: of the same collection, and not shrunk for another network."""
    model, manifest = entrant.model, data.manifest
    is_whole = manifest.holds in FILES or (identities[:, GIVEN] == identities[:, STORED]).all()
    if not (is_whole or manifest.inputs.shape == model.metadata.inputs.shape):
        return False
    if entrant.data and entrant.data.manifest.samples("train"):
        trained_on = _identities_in(entrant.data, "train")[:, GIVEN]
    else:
        trained_on = np.asarray((model.checkpoint.seen or Seen()).identities)
    with suppress(Error):
        model.numbers_for(manifest, split, "", "")
        model.task.check_labels(model.graph, manifest, "")
        return any(np.isin(_identities_in(data, name)[:, GIVEN], trained_on).any() for name in manifest.class_counts)
    return False
