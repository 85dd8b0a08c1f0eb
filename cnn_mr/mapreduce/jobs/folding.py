"""Writes folds' shards, each from the same shard of the whole data set or of its features."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.folds import SPLITS, Fold, Numbers, write_fold
from cnn_mr.datasets.manifest import NO_LABEL, ShardEntry
from cnn_mr.datasets.shard import Shard
from cnn_mr.datasets.statistics import class_counts
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, shards_of
from cnn_mr.mapreduce.work import Work
from cnn_mr.storage import Location
from cnn_mr.storage.extents import unique


class Order(NamedTuple):
    """`numbers` are for the shard's samples, whose labels are of so many `classes`. These `folds` are wanted."""

    shard: ShardAddress
    numbers: Numbers
    folds: Sequence[int]
    classes: int


class FoldShard(NamedTuple):
    """`counts` has a row for each split, with the samples of each class."""

    address: ShardAddress
    counts: NDArray[np.int64]


class FoldingJob(MapJob[None, Order, list[FoldShard]]):
    def map(self, order: Order) -> list[FoldShard]:
        with order.shard.opened() as shard:
            return [self._written(order, shard, order.numbers == fold) for fold in order.folds]

    def _written(self, order: Order, shard: Shard, are_held: NDArray[np.bool_]) -> FoldShard:
        entries = list[ShardEntry]()

        def write(path: Path) -> None:
            entries.append(write_fold(path, shard, are_held))

        self.folder.put({(name := unique("fold")): write})
        labels = np.maximum(np.concatenate(list(map(shard.labels, filter(shard.samples, SPLITS)))), NO_LABEL)
        counts = np.array([class_counts(labels[rows], order.classes) for rows in (~are_held, are_held)], np.int64)
        return FoldShard(order.shard._replace(place=self.folder / name, entry=entries[0]), counts)


def folded(runner: Runner, wanted: Sequence[tuple[DataSet, Fold]], folder: Location) -> list[list[FoldShard]]:
    """Each fold's shards, in `folder`. The data set beside it is its whole, or has the features of that."""
    by_source: dict[Location, list[int]] = {}
    for index, (source, _) in enumerate(wanted):
        by_source.setdefault(source.folder, []).append(index)
    orders, owners = [], []
    for indices in by_source.values():
        (source, fold), numbers = wanted[indices[0]], [wanted[index][1].number for index in indices]
        for shard, rows in zip(shards_of(runner.stage(source)), fold.rows_by_shard(), strict=True):
            orders.append(Order(shard, fold.numbers[rows], numbers, len(source.manifest.inputs.classes)))
            owners.append(indices)
    results: list[list[FoldShard]] = [[] for _ in wanted]
    outputs = runner.run(Work(FoldingJob, None, orders, len(orders), folder=folder)) if orders else []
    for indices, shards in zip(owners, outputs, strict=True):
        for index, written in zip(indices, shards, strict=True):
            results[index].append(written)
    return results
