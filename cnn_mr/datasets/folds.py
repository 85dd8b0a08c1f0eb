"""Divides a data set's training and validation samples into folds. Each makes a data set, which validates on it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets import identities
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.identities import KEY
from cnn_mr.datasets.manifest import ShardEntry
from cnn_mr.datasets.shard import Shard, Stored, write_shard
from cnn_mr.datasets.signatures import Signatures
from cnn_mr.datasets.source import Rows
from cnn_mr.datasets.stream import block_samples
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape
from cnn_mr.randomness import Draws, Purpose

SPLITS = ("train", "validation")
MAX_FOLDS = 20

# For each sample, the fold that holds it out, from 0.
Numbers = NDArray[np.uint8]


class Fold(NamedTuple):
    """One of those into which the `whole` is divided. `numbers` are for its training, then its validation samples."""

    whole: DataSet
    numbers: Numbers
    number: int

    def rows_by_shard(self) -> list[Rows]:
        """Each shard's training samples, then its validation samples, as indices of `numbers`."""
        sizes = [shard.samples.get(split, 0) for split in SPLITS for shard in self.whole.manifest.shards]
        parts, shards = np.split(np.arange(len(self.numbers)), list(accumulate(sizes))), len(sizes) // 2
        return [np.concatenate([parts[shard], parts[shards + shard]]) for shard in range(shards)]

    def rows(self, split: str) -> Rows:
        """Those of one of the fold's own splits, in its order."""
        rows = np.concatenate(self.rows_by_shard())
        return rows[_are_in(split, self.numbers[rows] == self.number)]

    def write_identities(self, path: Path, fingerprint: str) -> None:
        splits = [split for split in SPLITS if self.whole.manifest.samples(split)]

        def arrays() -> Iterator[tuple[str, NDArray[Any]]]:
            known, signatures = _identities(self.whole), list(filter(None, map(self.whole.signatures, splits)))
            for split in SPLITS:
                yield split, known[rows := self.rows(split)]
                if signatures:
                    columns = zip(*signatures, strict=True)
                    yield from Signatures._make(np.concatenate(column)[rows] for column in columns).named(split)

        identities.write(path, arrays(), fingerprint)


def folds_of(dataset: DataSet, count: int) -> list[Fold]:
    """Copies and groups share a key. From the largest down, each set joins the fold with the least of its label."""
    keys, firsts, which, sizes = np.unique(_identities(dataset)[:, KEY], True, True, True)
    if len(keys) < count:
        raise Error(f"{count} folds need as many different pictures or groups, but there are {len(keys)}.")
    signatures = filter(None, map(dataset.signatures, SPLITS))
    labels = np.concatenate([part.labels for part in signatures] or [np.zeros(len(which), np.uint32)])
    order = np.lexsort((Draws(0, Purpose.FOLDS).by_key(keys), labels[firsts], -sizes))
    chosen, totals, of_label = np.empty(len(keys), np.uint8), [0] * count, Counter[tuple[int, int]]()
    for key, label, size in zip(order.tolist(), labels[firsts][order].tolist(), sizes[order].tolist(), strict=True):
        _, _, fold = min((of_label[label, fold], totals[fold], fold) for fold in range(count))
        of_label[label, fold] += size
        totals[fold] += size
        chosen[key] = fold
    numbers = chosen[which]
    folds = [Fold(dataset, numbers, number) for number in range(count)]
    if any(len(set(numbers[rows].tolist())) < 2 for rows in folds[0].rows_by_shard()):
        raise Error("a shard has too few pictures or groups to be divided into folds.\nUse fewer --shards.")
    return folds


def _identities(dataset: DataSet) -> identities.Identities:
    parts = [dataset.identities(split) for split in SPLITS if dataset.manifest.samples(split)]
    if any(part is None for part in parts):
        raise Error(f"{dataset.folder} does not say which of its samples are copies, which --folds needs.")
    return np.concatenate([part for part in parts if part is not None])


def _are_in(split: str, are_held: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return are_held if split == "validation" else ~are_held


def write_fold(path: Path, shard: Shard, are_held: NDArray[np.bool_]) -> ShardEntry:
    """A shard's part of a fold, whether it holds pictures or their features."""
    sources = list(filter(shard.samples, SPLITS))
    labels, shape = np.concatenate(list(map(shard.labels, sources))), shard.shape("train") or Shape(1, 1, 1)
    taken = {split: rows for split in SPLITS if (rows := _are_in(split, are_held)).any()}
    content = {
        split: (
            labels[rows],
            _blocks(shard, dict(zip(sources, np.split(rows, [shard.samples("train")]), strict=False))),
        )
        for split, rows in taken.items()
    }
    return write_shard(path, shape, content, shard.entry.holds)


def _blocks(shard: Shard, taken: Mapping[str, NDArray[np.bool_]]) -> Iterator[Stored]:
    for split, rows in taken.items():
        shape = shard.shape(split)
        size = block_samples(4 * shape.size) if shape else 64
        for start in range(0, len(rows), size):
            wanted = np.flatnonzero(rows[start : start + size])
            if not shape:
                yield from shard.rows(split, (start + wanted).tolist())
            elif len(wanted):
                block = shard.images(split, start, start + size)[wanted]
                yield block.view(np.float32) if shard.entry.holds == "features" else block
