"""Writes a data set."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets import splits
from cnn_mr.datasets.dataset import NAMES, DataSet
from cnn_mr.datasets.destination import Destination
from cnn_mr.datasets.manifest import SPLITS, Inputs, Manifest, Splitting, shard_name
from cnn_mr.datasets.shard import write_shard
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.datasets.spool import Rows, Spool
from cnn_mr.datasets.statistics import channel_statistics, class_counts
from cnn_mr.errors import Error


class Contents(NamedTuple):
    """Everything by row. A running text has only labels. `steps` is as in the manifest."""

    inputs: Inputs
    labels: Labels
    images: Callable[[Rows], Iterator[Images]] | None = None
    name: Callable[[int], str] | None = None
    steps: int = 1


def contents_of(spool: Spool, kind: str, training: Rows) -> Contents:
    mean, deviation = channel_statistics(spool.images(np.sort(training)), spool.shape.channels)
    inputs = Inputs(kind=kind, shape=spool.shape, mean=mean, deviation=deviation, classes=spool.classes)
    return Contents(inputs, spool.labels, spool.images, spool.name if spool.names else None)


def write_dataset(
    contents: Contents, rows: dict[str, Rows], shards: int | None, splitting: Splitting, staging: Path, out: Destination
) -> DataSet:
    shards = shards or splits.default_shards(len(rows["train"]))
    if shards > len(rows["train"]):
        raise Error(f"{len(rows['train']):,} training samples cannot fill {shards:,} shards.\nUse fewer shards.")
    dealt = {split: splits.deal(rows[split], shards, splitting.seed, SPLITS.index(split)) for split in rows}
    (inputs, labels, images, name_of, steps), entries = contents, []
    for number in range(shards):
        own = {split: parts[number] for split, parts in dealt.items() if len(parts[number])}
        content = {split: (labels[part], images(part) if images else None) for split, part in own.items()}
        entries.append(write_shard(staging / shard_name(number), inputs.shape, content))
    manifest = Manifest(
        inputs=inputs,
        class_counts={split: class_counts(labels[own], len(inputs.classes)) for split, own in rows.items()},
        shards=tuple(entries),
        named=bool(name_of),
        steps=steps,
        splitting=splitting,
    )

    files: dict[str, bytes | Path] = {name: staging / name for name in manifest.shard_names}
    if name_of:
        names = {split: [name_of(row) for part in parts for row in part.tolist()] for split, parts in dealt.items()}
        files[NAMES] = json.dumps(names, indent=0).encode()
    return out.commit(manifest, files)
