"""Numbers of 64 bits that stand for images, whatever they are called. They decide splits, and tell what a run has seen.

A sample has a row of three: that of the image as the source gave it, that of its pixels as they are stored, and the
key that it shares with its copies and its group.
"""

import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.source import Images, Rows
from cnn_mr.errors import Error

IDENTITIES = "identities.h5"
DIGEST = np.dtype("V16")
GIVEN, STORED, KEY = range(3)
# The identity of a picture's nth tile is the picture's, plus n above so many bits.
PICTURE_BITS = 42

Identities = NDArray[np.uint64]


def digest_of(image: Images) -> bytes:
    """Grey is the same in one channel as in three."""
    is_grey = len(image) == 3 and (image == image[0]).all()
    return digest_of_bytes(np.ascontiguousarray(image[0] if is_grey else image).data)


def digest_of_bytes(content: bytes | memoryview) -> bytes:
    return hashlib.blake2b(content, digest_size=DIGEST.itemsize).digest()


def identities_of(digests: bytes | bytearray) -> Identities:
    """Of digests end to end."""
    return np.frombuffer(digests, "<u8")[::2].copy()


def identity_of_text(text: str) -> int:
    return int.from_bytes(digest_of_bytes(text.encode(errors="replace"))[:8], "little")


def of_tiles(wholes: Identities, numbers: Rows) -> Identities:
    return wholes + ((numbers + 1).astype(np.uint64) << np.uint64(PICTURE_BITS))


def pictures_among(tiles: Identities) -> int:
    """Exact copies count once."""
    return len(np.unique(tiles % np.uint64(2**PICTURE_BITS)))


def keys_of(
    given: Identities, copies: Rows, groups: Identities, are_keys: NDArray[np.bool_] | bool = False
) -> Identities:
    """The least that copies and groups connect. A group goes by its name, so it keeps its key as it grows.

    `copies` has the first row of each row's set. Some `groups` may be keys already.
    """
    named = np.flatnonzero(groups)
    keys, members = np.where(groups != 0, groups >> np.uint64(1), given | np.uint64(2**63)), np.arange(len(given))
    keys = np.where(are_keys, groups, keys)
    _, firsts, which = np.unique(groups[named], return_index=True, return_inverse=True)
    members[named] = named[firsts[which]]
    while True:
        before = keys
        for sets in (copies, members):
            np.minimum.at(least := keys.copy(), sets, keys)
            keys = least[sets]
        if np.array_equal(keys, before):
            return np.asarray(keys, np.uint64)


def write(path: Path, arrays: Iterable[tuple[str, NDArray[Any]]], fingerprint: str) -> None:
    """Each split's identities are under its name, and its signatures in a group."""
    with h5py.File(path, "w", libver=("v110", "v110"), locking=False) as file:
        for name, rows in arrays:
            file.create_dataset(name, data=rows, fletcher32=True, chunks=(min(len(rows), 2**12), *rows.shape[1:]))
        file.attrs["fingerprint"] = np.bytes_(fingerprint)


def decoded(content: bytes, split: str, fingerprint: str, path: object) -> Identities:
    with opened(content, fingerprint, path) as file:
        return np.asarray(file[split])


@contextmanager
def opened(content: bytes, fingerprint: str, path: object) -> Iterator[h5py.File]:
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            if file.attrs["fingerprint"] != fingerprint.encode():
                raise ValueError("it does not match the manifest")
            yield file
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise Error(f"{path} is damaged ({error}).\nPrepare the data set again.") from error
