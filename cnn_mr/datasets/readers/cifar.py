"""Reads the binary files of CIFAR-10 and CIFAR-100. A record is one or two label bytes, then 3×32×32 pixels."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from cnn_mr.datasets.labels import Targets
from cnn_mr.datasets.readers.labels import for_the_task
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Array, Samples
from cnn_mr.datasets.source import DEFAULT_KIND, Images, class_name
from cnn_mr.errors import Error, os_errors
from cnn_mr.graph.tensors import Shape

SHAPE = Shape(3, 32, 32)
_FILES = re.compile(r"(data_batch_\d+|train|test_batch|test)\.bin")
# For each number of label bytes: the file of class names, and how many there are. CIFAR-100's second is the fine one.
_KINDS = {1: ("batches.meta.txt", 10), 2: ("fine_label_names.txt", 100)}
_STEP = 1000


def find(source: Source) -> list[str]:
    listing = source.listing
    if "data_batch_1" in listing.files:
        pickled = listing.shown("data_batch_1")
        raise Error(f"{pickled} is a pickle, which cnn-mr does not open.\nDownload CIFAR's binary version.")
    return [name for name in listing.files_ending(".bin") if listing.is_one_file or _FILES.fullmatch(name)]


def read(source: Source, names: Sequence[str]) -> Samples:
    splits = {name: "test" if name.startswith("test") and not source.listing.is_one_file else "train" for name in names}
    files = {split: [name for name in names if splits[name] == split] for split in splits.values()}
    return for_the_task(Samples.joined([_read_split(source, files[split], split) for split in files]), source)


def _read_split(source: Source, names: Sequence[str], split: str) -> Samples:
    header, paths = 2 if names[0] in ("train.bin", "test.bin") else 1, list(map(source.path, names))
    meta, count = _KINDS[header]
    lines: Iterable[str] = map(str, range(count))
    if source.listing.has(meta):
        with os_errors(f"read {source.listing.shown(meta)}"):
            lines = source.path(meta).read_text("utf-8-sig", "replace").splitlines()
    classes = tuple(filter(None, map(class_name, lines)))

    def records(path: Path) -> Iterator[Images]:
        size = header + SHAPE.size
        with os_errors(f"read {path}"), path.open("rb") as file:
            if (length := path.stat().st_size) % size or not length:
                raise Error(f"{path} is cut short or not a CIFAR file: it is no whole number of {size:,}-byte records.")
            while content := file.read(_STEP * size):
                block = np.frombuffer(content, np.uint8).reshape(-1, size)
                if (label := block[:, header - 1].max()) >= len(classes):
                    raise Error(
                        f"{path} is damaged or not a CIFAR file: it has label {label}, of {len(classes)} classes."
                    )
                yield block

    def images() -> Iterator[Images]:
        return (block[:, header:].reshape(-1, *SHAPE) for path in paths for block in records(path))

    labels = np.concatenate([block[:, header - 1].astype(np.int32) for path in paths for block in records(path)])
    array = Array(source.listing.shown(names[0] if len(names) == 1 else "data_batch_*.bin"), SHAPE, images)
    return Samples.of(array, Targets.of(DEFAULT_KIND, classes)[labels], split=split)
