"""Picture files packed as shards, so that a job can decode them wherever it can read a data set."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Inputs, Manifest, ShardEntry, shard_name
from cnn_mr.datasets.pixels import content_of
from cnn_mr.datasets.shard import Shard, new_shard, write_files
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage import Local

# A parcel's one split holds the files' contents end to end, or their paths if the tasks share our file system.
_CONTENTS, _PATHS = "contents", "paths"


def pack(parts: Sequence[Sequence[Path]], folder: Path, with_contents: bool) -> tuple[DataSet, dict[Path, str]]:
    """One shard for each part. Also returns what is wrong with the files that could not be read."""
    split, entries, unread = _CONTENTS if with_contents else _PATHS, [], {}

    def packed(path: Path) -> bytes:
        content = content_of(path) if with_contents else os.fsencode(path.absolute())
        if isinstance(content, str):
            unread[path], content = content, b""
        return content

    for number, paths in enumerate(parts):
        digest = hashlib.sha256()
        with new_shard(folder / shard_name(number), digest.hexdigest) as (file, check):
            for content in write_files(file.create_group(split), map(packed, paths)):
                digest.update(content)
                check()
        entries.append(ShardEntry(samples={split: len(paths)}, sha256=digest.hexdigest()))
    nothing = Inputs(shape=Shape(0, 0, 0), mean=(), deviation=(), classes=())
    return DataSet(Local(folder), Manifest(inputs=nothing, class_counts={}, shards=tuple(entries)), True), unread


def unpack(parcel: Shard) -> Iterator[Path | bytes]:
    [split] = parcel.entry.samples
    with parcel.open() as file:
        stored = file[split]["bytes"]
        for start, stop in pairwise(file[split]["ends"][()]):
            content = stored[start:stop].tobytes()
            yield content if split == _CONTENTS else Path(os.fsdecode(content))
