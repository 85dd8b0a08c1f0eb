"""Writes a data set. Each shard is an order, which a task or this process carries out."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets import identities, splits
from cnn_mr.datasets.dataset import NAMES, DataSet
from cnn_mr.datasets.destination import Destination
from cnn_mr.datasets.identities import IDENTITIES, Identities
from cnn_mr.datasets.manifest import SPLITS, Holding, Inputs, Manifest, ShardEntry, Splitting, shard_name
from cnn_mr.datasets.shard import write_shard
from cnn_mr.datasets.source import Images, Labels, Rows
from cnn_mr.datasets.spool import Spool
from cnn_mr.datasets.spooling import Scattered
from cnn_mr.datasets.statistics import ChannelSums, class_counts
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage import Location
from cnn_mr.storage.extents import unique
from cnn_mr.storage.location import Content


class StoredLabels(NamedTuple):
    """What a task makes of a table's targets. All but the `labels` are as in the manifest."""

    labels: Labels
    classes: tuple[str, ...]
    units: tuple[tuple[float, float], ...] = ()
    steps: int = 1


class Contents(NamedTuple):
    """Everything by row. A running text has only labels. `steps` and `photographic` are as in the manifest."""

    inputs: Inputs
    labels: Labels
    images: Callable[[Rows], Scattered] | None = None
    name: Callable[[int], str] | None = None
    steps: int = 1
    holds: Holding = "pixels"
    identities: Identities | None = None
    photographic: bool = False


class Order(NamedTuple):
    """One shard's labels and samples, by split. If it `measures`, its training pixels are summed."""

    shape: Shape
    holds: Holding
    splits: Mapping[str, tuple[Labels, Scattered | None]]
    measures: bool


class Written(NamedTuple):
    place: Location
    entry: ShardEntry
    sums: ChannelSums | None


# Carries out this many orders, and returns their results in turn.
Writer = Callable[[Iterable[Order], int], Iterable[Written]]


def contents_of(spool: Spool, inputs: Inputs, stored: StoredLabels) -> Contents:
    name = spool.samples.name if any(spool.samples.names) else None
    inputs = inputs.changed(classes=stored.classes, units=stored.units)
    return Contents(inputs, stored.labels, spool.images, name, stored.steps, spool.holds, spool.identities)


def carry_out(order: Order, folder: Location) -> Written:
    entries, sums = list[ShardEntry](), list[ChannelSums]()

    def blocks(split: str, samples: Scattered) -> Iterator[Images]:
        for block in samples.read(order.shape, order.holds):
            if order.measures and split == "train":
                sums.append(ChannelSums.of(block))
            yield block

    def write(path: Path) -> None:
        content = {split: (labels, rows and blocks(split, rows)) for split, (labels, rows) in order.splits.items()}
        entries.append(write_shard(path, order.shape, content, order.holds))

    folder.put({(name := unique("shard")): write})
    return Written(folder / name, entries[0], ChannelSums.over(sums) if sums else None)


def write_dataset(
    contents: Contents,
    rows: dict[str, Rows],
    shards: int | None,
    splitting: Splitting,
    writer: Writer,
    out: Destination,
) -> DataSet:
    shards = shards or out.shards_held or splits.default_shards(len(rows["train"]), contents.inputs.is_large)
    if shards > len(rows["train"]):
        raise Error(f"{len(rows['train']):,} training samples cannot fill {shards:,} shards.\nUse fewer shards.")
    dealt = {split: splits.deal(rows[split], shards, splitting.seed, SPLITS.index(split)) for split in rows}
    manifest, files = write_shards(contents, dealt, writer)
    if name_of := contents.name:
        names = {split: [name_of(row) for part in parts for row in part.tolist()] for split, parts in dealt.items()}
        files[NAMES] = content = json.dumps(names, separators=(",\n", ": ")).encode()
        manifest = manifest.changed(names_sha256=hashlib.sha256(content).hexdigest())
    return out.commit(manifest.changed(named=bool(contents.name), splitting=splitting), files)


def write_shards(
    contents: Contents, dealt: dict[str, list[Rows]], writer: Writer
) -> tuple[Manifest, dict[str, Content]]:
    """For each split, `dealt` has each shard's rows. Also returns the files that are to get the shards' names."""
    inputs, labels, images, _, steps, holds, known, photographic = contents

    def order(parts: Sequence[Rows]) -> Order:
        filled = ((split, part) for split, part in zip(dealt, parts, strict=True) if len(part))
        content = {split: (labels[part], images(part) if images else None) for split, part in filled}
        return Order(inputs.shape, holds, content, measures=not inputs.mean)

    by_shard = list(zip(*dealt.values(), strict=True))
    written = list(writer(map(order, by_shard), len(by_shard)))
    if not inputs.mean:
        inputs = inputs.changed(**ChannelSums.over(shard.sums for shard in written if shard.sums).statistics)
    counts = {split: class_counts(labels[np.concatenate(parts)], len(inputs.classes)) for split, parts in dealt.items()}
    entries = tuple(shard.entry for shard in written)
    files: dict[str, Content] = {shard_name(number): shard.place for number, shard in enumerate(written)}
    manifest = Manifest(inputs=inputs, class_counts=counts, shards=entries, steps=steps, photographic=photographic)
    if known is not None:
        by_split = {split: known[np.concatenate(parts)] for split, parts in dealt.items()}
        files[IDENTITIES] = identities.encoded(by_split, manifest.fingerprint)
    return manifest, files
