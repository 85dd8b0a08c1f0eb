"""A checkpoint as an HDF5 file: `facts` (the metadata, as JSON), `weights/LAYER/…`, `optimizer/…` and `carried/…`."""

import hashlib
import io
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cnn_mr.checkpoints.checkpoint import Checkpoint, Metadata
from cnn_mr.errors import Error
from cnn_mr.storage import Location
from cnn_mr.storage.versions import check_format

FORMAT_VERSION = 2


class Damaged(Error):
    """A checkpoint that is not as it was written."""


@lru_cache(maxsize=1)  # The driver stores a checkpoint and then sends it.
def encode(checkpoint: Checkpoint) -> bytes:
    # Text is stored with a fixed length, because HDF5 keeps no checksum on the heap of its variable-length strings.
    arrays: dict[str, NDArray[Any]] = {
        "facts": np.array(checkpoint.metadata.model_dump_json().encode()),
        **{f"weights/{name}": array for name, array in checkpoint.weights.items()},
        **{f"optimizer/{name}": array for name, array in checkpoint.optimizer.items()},
        **{f"carried/{name}": array for name, array in checkpoint.carried.items()},
    }
    arrays["contents"] = np.array([name.encode() for name in arrays])
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        file.attrs["format"] = np.bytes_("cnn-mr checkpoint")
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["sha256"] = np.bytes_(_checksum(arrays))
        for name, array in arrays.items():
            file[name] = array
    return buffer.getvalue()


def load(place: Location) -> Checkpoint:
    return decode(place.read(), place)


def decode(content: bytes, path: object) -> Checkpoint:
    if not content.startswith(b"\x89HDF\r\n\x1a\n"):
        raise Damaged(f"{path} is damaged or not a checkpoint ({'it is not HDF5' if content else 'it is empty'}).")
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            attributes = {name: np.asarray(value).tolist() for name, value in file.attrs.items()}
            name = attributes.get("format")
            name = name.decode() if isinstance(name, bytes) else name
            check_format(path, "checkpoint", name, attributes.get("format_version"), FORMAT_VERSION)
            stored = {name: file[name] for name in (*map(bytes.decode, file["contents"][()]), "contents")}
            if sum(dataset.nbytes for dataset in stored.values()) > len(content):
                raise ValueError("it declares more data than it holds")
            arrays = {name: np.asarray(dataset[()]) for name, dataset in stored.items()}
        if _checksum(arrays).encode() != attributes["sha256"]:
            raise ValueError("its checksum does not match")
        metadata = Metadata.model_validate_json(arrays["facts"].item())
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise Damaged(f"{path} is damaged: {str(error).strip(chr(39))}.") from error
    return Checkpoint(
        metadata, _group(arrays, "weights/"), _group(arrays, "optimizer/"), {}, _group(arrays, "carried/")
    )


def _group(arrays: Mapping[str, NDArray[Any]], prefix: str) -> dict[str, NDArray[Any]]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
