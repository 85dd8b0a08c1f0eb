"""One shard's HDF5 file: `SPLIT/images` as [sample][channel][row][column] bytes, and `SPLIT/labels`.

Features lie there as float32. Photographs and tiles lie end to end in `SPLIT/bytes`, with bounds in `SPLIT/ends`.
Labels may be a row of characters, tags or values for each sample. A running text has no images.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.manifest import FILES, FORMAT_VERSION, Holding, ShardEntry
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.errors import Error, os_errors
from cnn_mr.graph.tensors import Shape
from cnn_mr.storage import Location, hdf5

CHUNK_BYTES = 2**18
# Too few larger samples fit into a block for shuffling within it to do, so they are read one by one.
LARGE_SAMPLE_BYTES = 2**13
# A shard is padded to a multiple of this, so that Hadoop can read it where it lies as fixed-length records.
RECORD_BYTES = 2**15

Stored = NDArray[Any]


def write_shard(
    path: Path, shape: Shape, splits: Mapping[str, tuple[Labels, Iterable[Stored] | None]], holds: Holding = "pixels"
) -> ShardEntry:
    digest = hashlib.sha256()
    with hdf5.new_file(path, padded_to=RECORD_BYTES) as (file, check):
        for split, (labels, blocks) in splits.items():
            stored = labels.astype("<f8" if labels.dtype.kind == "f" else "<i4")
            digest.update(_labels_hashed(split, stored))
            file.create_dataset(f"{split}/labels", data=stored, fletcher32=True)
            if blocks is None:
                continue
            if holds in FILES:
                written = _write_files(file[split], (content.tobytes() for content in blocks))
            else:
                dtype = "u1" if holds == "pixels" else "<f4"
                written = _write_arrays(file[split], blocks, (len(labels), *shape), dtype)
            for content in written:
                digest.update(content)
                check()
        file.attrs["format"] = np.bytes_("cnn-mr shard")
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["sha256"] = np.bytes_(digest.hexdigest())
    samples = {split: len(labels) for split, (labels, _) in splits.items()}
    return ShardEntry(samples=samples, sha256=digest.hexdigest(), holds=holds)


def _labels_hashed(split: str, labels: Labels) -> bytes:
    return f"{split} {len(labels)}".encode() + labels.tobytes()


def _file_hashed(content: bytes) -> bytes:
    return len(content).to_bytes(8) + content


def _write_files(group: h5py.Group, contents: Iterable[bytes]) -> Iterator[bytes]:
    """It writes as it is iterated, and gives what to hash."""
    stored, ends = group.create_dataset("bytes", (0,), "u1", maxshape=(None,), chunks=(2**15,), fletcher32=True), [0]
    for content in contents:
        ends.append(ends[-1] + len(content))
        stored.resize((ends[-1],))
        stored[ends[-2] :] = np.frombuffer(content, np.uint8)
        yield _file_hashed(content)
    group.create_dataset("ends", data=ends, dtype="<i8", fletcher32=True)


def _write_arrays(group: h5py.Group, blocks: Iterable[Stored], shape: tuple[int, ...], dtype: str) -> Iterator[bytes]:
    count, each = shape[0], math.prod(shape[1:]) * np.dtype(dtype).itemsize
    # HDF5 stores a whole chunk even where it is partly used, so the chunks divide the samples evenly.
    chunks = count if each > LARGE_SAMPLE_BYTES else math.ceil(count * each / CHUNK_BYTES)
    layout = {"chunks": (math.ceil(count / chunks), *shape[1:]), "fletcher32": True}
    images, done = group.create_dataset("images", shape, dtype, **layout), 0
    for block in blocks:
        images[done : done + len(block)] = block
        done += len(block)
        yield block.tobytes()


def is_shard(file: Location) -> bool:
    """Whether cnn-mr wrote it."""
    with file.on_this_machine() as path, suppress(OSError), h5py.File(path, "r", locking=False) as opened:
        return bool(np.array_equal(opened.attrs.get("format", b""), b"cnn-mr shard"))
    return False


@dataclass(frozen=True)
class Shard:
    number: int
    path: Path
    entry: ShardEntry

    def samples(self, split: str) -> int:
        return self.entry.samples.get(split, 0)

    def images(self, split: str, start: int, stop: int) -> Images:
        """Features come as their bytes."""
        with self.open() as file:
            return np.asarray(file[split]["images"][start:stop]).view(np.uint8)

    def rows(self, split: str, rows: Iterable[int]) -> list[Stored]:
        """These samples as they are stored, in any order. A photograph is its file's bytes."""
        with self.open() as file:
            if "images" in file[split]:
                return list(map(file[split]["images"].__getitem__, rows))
            stored, ends = file[split]["bytes"], file[split]["ends"][()]
            return [stored[ends[row] : ends[row + 1]] for row in rows]

    def shape(self, split: str) -> Shape | None:
        """That of its arrays, if it has any."""
        with self.open() as file:
            return Shape(*file[split]["images"].shape[1:]) if "images" in file[split] else None

    def labels(self, split: str) -> Labels:
        with self.open() as file:
            return np.asarray(file[split]["labels"])

    def verify(self) -> None:
        """Hash it all again, as `write_shard` did. HDF5's own checksums find damage, but not an edit."""
        digest = hashlib.sha256()
        with self.open() as file:
            for split in self.entry.samples:
                group = file[split]
                digest.update(_labels_hashed(split, group["labels"][()]))
                if "images" in group:
                    for chunk in group["images"].iter_chunks():
                        digest.update(group["images"][chunk].tobytes())
                for start, end in pairwise(group["ends"][()].tolist() if "ends" in group else ()):
                    digest.update(_file_hashed(group["bytes"][start:end].tobytes()))
            if digest.hexdigest() != self.entry.sha256:
                raise RuntimeError("its checksum does not match")

    @contextmanager
    def open(self) -> Iterator[h5py.File]:
        with os_errors(f"read {self.path}"):
            self.path.open("rb").close()
        try:
            # Shards are never written again, and HDF5's locks fail on some network file systems.
            with h5py.File(self.path, "r", locking=False) as file:
                if file.attrs["sha256"] != self.entry.sha256.encode():
                    raise Error(f"{self.path} is not the shard that the manifest lists.\nPrepare the data set again.")
                yield file
        except (OSError, KeyError, RuntimeError) as error:
            raise Error(f"{self.path} is damaged ({error}).\nPrepare the data set again.") from error
