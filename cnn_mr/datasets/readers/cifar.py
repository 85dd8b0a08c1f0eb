"""Reads the binary files of CIFAR-10 and CIFAR-100. A record is one or two label bytes, then 3×32×32 pixels."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cnn_mr.datasets.source import Images, Samples, Source, class_name
from cnn_mr.errors import Error, os_errors
from cnn_mr.graph.tensors import Shape

SHAPE = Shape(3, 32, 32)
_FILES = {"train": r"data_batch_\d+\.bin|train\.bin", "test": r"test_batch\.bin|test\.bin"}
# For each number of label bytes: the file of class names, and how many there are. CIFAR-100's second is the fine one.
_KINDS = {1: ("batches.meta.txt", 10), 2: ("fine_label_names.txt", 100)}
_STEP = 1000


def is_named_so(path: Path) -> bool:
    return bool(re.fullmatch("|".join(_FILES.values()), path.name)) or any(
        path.name in kind for kind in _KINDS.values()
    )


def read_folder(files: Sequence[Path]) -> Source:
    for pickled in (file for file in files if file.name == "data_batch_1"):
        raise Error(f"{pickled} is a pickle, which cnn-mr does not open.\nDownload CIFAR's binary version.")
    found = {split: [file for file in files if re.fullmatch(pattern, file.name)] for split, pattern in _FILES.items()}
    return {split: read_files(paths) for split, paths in found.items() if paths}


def read_files(paths: Sequence[Path]) -> Samples:
    header = 2 if paths[0].name in ("train.bin", "test.bin") else 1
    listing, count = paths[0].with_name(_KINDS[header][0]), _KINDS[header][1]
    with os_errors(f"read {listing}"):
        lines = listing.read_text("utf-8-sig", "replace").splitlines() if listing.exists() else map(str, range(count))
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
    return Samples(
        str(paths[0] if len(paths) == 1 else paths[0].with_name("data_batch_*.bin")), SHAPE, classes, labels, images
    )
