"""Writes a data set."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets import splits
from cnn_mr.datasets.dataset import NAMES, DataSet
from cnn_mr.datasets.destination import Destination
from cnn_mr.datasets.manifest import SPLITS, Holding, Inputs, Manifest, Splitting, shard_name
from cnn_mr.datasets.shard import write_shard
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.datasets.spool import Rows, Spool
from cnn_mr.datasets.statistics import class_counts
from cnn_mr.errors import Error


class Contents(NamedTuple):
    """Everything by row. A running text has only labels. `steps` is as in the manifest."""

    inputs: Inputs
    labels: Labels
    images: Callable[[Rows], Iterator[Images]] | None = None
    name: Callable[[int], str] | None = None
    steps: int = 1
    holds: Holding = "pixels"


def contents_of(spool: Spool, inputs: Inputs) -> Contents:
    return Contents(inputs, spool.labels, spool.images, spool.name if spool.names else None, holds=spool.holds)


def write_dataset(
    contents: Contents, rows: dict[str, Rows], shards: int | None, splitting: Splitting, staging: Path, out: Destination
) -> DataSet:
    shards = shards or out.shards_held or splits.default_shards(len(rows["train"]), contents.inputs.is_large)
    if shards > len(rows["train"]):
        raise Error(f"{len(rows['train']):,} training samples cannot fill {shards:,} shards.\nUse fewer shards.")
    dealt = {split: splits.deal(rows[split], shards, splitting.seed, SPLITS.index(split)) for split in rows}
    manifest = write_shards(contents, dealt, staging).changed(named=bool(contents.name), splitting=splitting)
    files: dict[str, bytes | Path] = {name: staging / name for name in manifest.shard_names}
    if name_of := contents.name:
        names = {split: [name_of(row) for part in parts for row in part.tolist()] for split, parts in dealt.items()}
        files[NAMES] = json.dumps(names, indent=0).encode()
    return out.commit(manifest, files)


def write_shards(contents: Contents, dealt: dict[str, list[Rows]], folder: Path) -> Manifest:
    """For each split, `dealt` has each shard's rows."""
    (inputs, labels, images, _, steps, holds), entries = contents, []
    for number, parts in enumerate(zip(*dealt.values(), strict=True)):
        own = ((split, part) for split, part in zip(dealt, parts, strict=True) if len(part))
        content = {split: (labels[part], images(part) if images else None) for split, part in own}
        entries.append(write_shard(folder / shard_name(number), inputs.shape, content, holds))
    counts = {split: class_counts(labels[np.concatenate(parts)], len(inputs.classes)) for split, parts in dealt.items()}
    return Manifest(inputs=inputs, class_counts=counts, shards=tuple(entries), steps=steps)
