"""Makes a data set's files. Each shard is an order, which a task or this process carries out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets import identities
from cnn_mr.datasets.identities import IDENTITIES, Identities
from cnn_mr.datasets.labels import StoredLabels
from cnn_mr.datasets.manifest import NO_LABEL, Holding, Inputs, Manifest, ShardEntry, shard_name
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.shard import write_shard
from cnn_mr.datasets.source import Images, Labels, Rows
from cnn_mr.datasets.spool import Spool
from cnn_mr.datasets.spooling import Scattered
from cnn_mr.datasets.statistics import ChannelSums, class_counts
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage import Location
from cnn_mr.storage.extents import unique
from cnn_mr.storage.location import Content

# For each split, each shard's rows.
Dealt = Mapping[str, Sequence[Rows]]


class Contents(NamedTuple):
    """Everything by row. A running text has no `spool`, only labels. `left_out` is as in the manifest."""

    inputs: Inputs
    stored: StoredLabels
    identities: Identities
    spool: Spool | None = None
    left_out: int = 0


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


def order_for(contents: Contents, dealt: Dealt, shard: int) -> Order:
    labels, spool = contents.stored.labels, contents.spool
    filled = {split: parts[shard] for split, parts in dealt.items() if len(parts[shard])}
    content = {split: (labels[rows], spool.images(rows) if spool else None) for split, rows in filled.items()}
    return Order(contents.inputs.shape, spool.holds if spool else "pixels", content, measures=not contents.inputs.mean)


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


def described(contents: Contents, dealt: Dealt, written: Sequence[Written]) -> tuple[Manifest, dict[str, Content]]:
    """Also returns the data set's other files, by the names that they are to get."""
    stored, rows = contents.stored, {split: np.concatenate(parts) for split, parts in dealt.items()}
    inputs = contents.inputs.changed(classes=stored.classes, units=stored.units)
    if not inputs.mean:
        inputs = inputs.changed(**ChannelSums.over(shard.sums for shard in written if shard.sums).statistics)
    present = np.maximum(stored.labels, NO_LABEL)  # Unknown tags are not counted.
    manifest = Manifest(
        inputs=inputs,
        class_counts={split: class_counts(present[rows[split]], len(inputs.classes)) for split in rows},
        shards=tuple(shard.entry for shard in written),
        steps=stored.steps,
        tag_columns=stored.tag_columns,
        aspect=contents.spool.aspect(rows["train"]) if contents.spool and "train" in rows else 1,
        left_out=contents.left_out,
        pictures={split: len(np.unique(spool.first_tiles[rows[split]])) for split in rows}
        if (spool := contents.spool) and spool.holds == "tiles"
        else {},
    )

    def arrays() -> Iterator[tuple[str, NDArray[Any]]]:
        for split in rows:
            yield split, contents.identities[rows[split]]
            if contents.spool:
                yield from contents.spool.signatures(rows[split]).named(split)

    def known(path: Path) -> None:
        identities.write(path, arrays(), manifest.fingerprint)

    return manifest, {**{shard_name(number): shard.place for number, shard in enumerate(written)}, IDENTITIES: known}


def encoded_names(samples: Samples, dealt: Dealt) -> bytes:
    names = {split: list(map(samples.name, np.concatenate(parts).tolist())) for split, parts in dealt.items()}
    return json.dumps(names, separators=(",\n", ": ")).encode()
