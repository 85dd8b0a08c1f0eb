"""Numbers of 64 bits that stand for images, whatever they are called. They decide splits, and tell what a run has seen.

A sample has a row of three: that of the image as the source gave it, that of its pixels as they are stored, and the
key that it shares with its copies and its group.
"""

import hashlib
import io

import h5py
import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.source import Images, Rows
from cnn_mr.errors import Error

IDENTITIES = "identities.h5"
DIGEST = np.dtype("V16")
GIVEN, STORED, KEY = range(3)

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


def keys_of(given: Identities, originals: Rows, groups: Identities) -> Identities:
    """The least that copies and groups connect. A group goes by its name, so it keeps its key as it grows."""
    named = np.flatnonzero(groups)
    keys, members = np.where(groups != 0, groups >> np.uint64(1), given | np.uint64(2**63)), np.arange(len(given))
    _, firsts, which = np.unique(groups[named], return_index=True, return_inverse=True)
    members[named] = named[firsts[which]]
    while True:
        before = keys
        for sets in (originals, members):
            np.minimum.at(least := keys.copy(), sets, keys)
            keys = least[sets]
        if np.array_equal(keys, before):
            return np.asarray(keys, np.uint64)


def encoded(by_split: dict[str, Identities], fingerprint: str) -> bytes:
    with h5py.File(content := io.BytesIO(), "w", libver=("v110", "v110")) as file:
        for split, rows in by_split.items():
            file.create_dataset(split, data=rows, dtype="<u8", fletcher32=True, chunks=(min(len(rows), 2**14), 3))
        file.attrs["fingerprint"] = np.bytes_(fingerprint)
    return content.getvalue()


def decoded(content: bytes, split: str, fingerprint: str, path: object) -> Identities:
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            if file.attrs["fingerprint"] != fingerprint.encode():
                raise ValueError("it does not match the manifest")
            return np.asarray(file[split])
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise Error(f"{path} is damaged ({error}).\nPrepare the data set again.") from error
