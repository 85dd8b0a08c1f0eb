"""A checkpoint in HDF5: `facts` (the metadata, as JSON), `weights/LAYER/…`, and the rest of its arrays."""

import hashlib
import json
import os
import weakref
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cnn_mr.checkpoints.checkpoint import Checkpoint, Metadata, Seen
from cnn_mr.errors import Error, os_errors
from cnn_mr.storage import Location, hdf5
from cnn_mr.storage.arrays import AnyArray, StoredArray, blocks_of
from cnn_mr.storage.extents import Extent
from cnn_mr.storage.location import Span
from cnn_mr.storage.versions import check_format
from cnn_mr.upgrade import upgraded

FORMAT_VERSION = 3
# The groups that are left in the file until they are needed. They can be many times the size of the weights.
_LEFT = ("optimizer/", "carried/", "seen")
_WORTH_A_THREAD = 2**19


class Damaged(Error):
    """A checkpoint that is not as it was written."""


def write(checkpoint: Checkpoint, path: Path) -> None:
    # Text is stored with a fixed length, because HDF5 keeps no checksum on the heap of its variable-length strings.
    arrays: dict[str, AnyArray] = {
        "facts": np.array(checkpoint.metadata.model_dump_json().encode()),
        **{f"weights/{name}": array for name, array in checkpoint.weights.items()},
        **{f"optimizer/{name}": array for name, array in checkpoint.optimizer.items()},
        **{f"carried/{name}": array for name, array in checkpoint.carried.items()},
        **{f"reference/{name}": array for name, array in checkpoint.reference.items()},
        **({} if checkpoint.seen is None else {"seen": checkpoint.seen.identities}),
    }
    arrays["contents"] = np.array([name.encode() for name in arrays])
    with hdf5.new_file(path) as (file, check), _Checksum(_Crc32()) as digest:
        for name, array in arrays.items():
            dataset = file.create_dataset(name, array.shape, array.dtype)
            for index, block in digest.blocks_of(name, array):
                dataset[index] = block
                check()
        file.attrs["format"] = np.bytes_("cnn-mr checkpoint")
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["crc32"] = np.bytes_(digest.hexdigest())


class _Opened:
    """A file that stays readable while any array refers to it, even once its run has removed or replaced it."""

    def __init__(self, place: Location) -> None:
        with place.on_this_machine() as path, os_errors(f"read {place}"):
            self.file = path.open("rb", buffering=0)
        self._place = place
        weakref.finalize(self, self.file.close)

    def __str__(self) -> str:
        return str(self._place)

    def read_spans(self, spans: Iterable[Span]) -> Iterator[bytes]:
        return (os.pread(self.file.fileno(), size, start) for start, size in spans)

    def array(self, name: str, dataset: h5py.Dataset) -> AnyArray:
        if not name.startswith(_LEFT) or (start := dataset.id.get_offset()) is None:
            return np.asarray(dataset[()])
        return StoredArray(dataset.dtype, dataset.shape, (Extent(self, start, dataset.nbytes),))


def load(place: Location) -> Checkpoint:
    opened = _Opened(place)
    if (start := opened.file.read(8)) != b"\x89HDF\r\n\x1a\n":
        raise Damaged(f"{place} is damaged or not a checkpoint ({'it is not HDF5' if start else 'it is empty'}).")
    try:
        with h5py.File(opened.file, "r") as file:
            attributes = {name: np.asarray(value).tolist() for name, value in file.attrs.items()}
            name = attributes.get("format")
            name = name.decode() if isinstance(name, bytes) else name
            check_format(place, "checkpoint", name, attributes.get("format_version"), FORMAT_VERSION)
            stored = {name: file[name] for name in (*map(bytes.decode, file["contents"][()]), "contents")}
            if sum(dataset.nbytes for dataset in stored.values()) > os.fstat(opened.file.fileno()).st_size:
                raise ValueError("it declares more data than it holds")
            arrays = {name: opened.array(name, dataset) for name, dataset in stored.items()}
        kind = "sha256" if "sha256" in attributes else "crc32"
        with _Checksum(hashlib.sha256() if kind == "sha256" else _Crc32()) as digest:
            for name, array in arrays.items():
                deque(digest.blocks_of(name, array), maxlen=0)
            if digest.hexdigest().encode() != attributes[kind]:
                raise ValueError("its checksum does not match")
        metadata = Metadata.model_validate(upgraded("checkpoint", json.loads(np.asarray(arrays["facts"]).item())))
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise Damaged(f"{place} is damaged: {str(error).strip(chr(39))}.") from error
    weights = {name: np.asarray(array) for name, array in _group(arrays, "weights/").items()}
    groups = {name: _group(arrays, f"{name}/") for name in ("optimizer", "carried", "reference")}
    seen = Seen(arrays["seen"]) if "seen" in arrays else None
    return Checkpoint(metadata, weights, code={}, seen=seen, run=place.absolute().parent.parent, **groups)


def _group(arrays: Mapping[str, AnyArray], prefix: str) -> dict[str, AnyArray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


class _Crc32:
    """Enough to find damage. SHA-256, which a file may name instead, is slower than a disk on some CPUs."""

    _value = 0

    def update(self, content: bytes | memoryview) -> None:
        self._value = zlib.crc32(content, self._value)

    def hexdigest(self) -> str:
        return f"{self._value:08x}"


class _Checksum(ThreadPoolExecutor):
    """Of arrays as they pass. A large block is hashed while the next is read or written."""

    def __init__(self, digest: "_Crc32 | hashlib._Hash") -> None:
        super().__init__(max_workers=1)
        self._digest = digest
        self._pending: Future[None] | None = None

    def blocks_of(self, name: str, array: AnyArray) -> Iterator[tuple[object, NDArray[Any]]]:
        self._add(f"{name} {array.dtype.str} {array.shape}".encode())
        for index, block in blocks_of(array):
            self._add(block.data)
            yield index, block

    def hexdigest(self) -> str:
        self._add(b"")
        return self._digest.hexdigest()

    def _add(self, content: bytes | memoryview) -> None:
        if self._pending:
            self._pending.result()
        if memoryview(content).nbytes < _WORTH_A_THREAD:
            self._digest.update(content)
        else:
            self._pending = self.submit(self._digest.update, content)
