"""What a data set keeps of its pictures, so that their near copies can be recognised later."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.copy_sets import CopySets
from cnn_mr.datasets.identities import identity_of_text
from cnn_mr.datasets.labels import Targets, sort_key
from cnn_mr.datasets.source import Rows
from cnn_mr.datasets.thumbnails import Thumbnails

# The set of a picture that looks like too many others for any to count as its near copy.
CROWD = -1

LabelHashes = NDArray[np.uint32]


class Signatures(NamedTuple):
    """For each picture, its thumbnail, a hash of its label that is never 0, and the number of its set of copies."""

    thumbnails: Thumbnails
    labels: LabelHashes
    sets: NDArray[np.int32]

    @classmethod
    def of(cls, thumbnails: Thumbnails, targets: Targets, copies: CopySets, rows: Rows) -> "Signatures":
        sets = np.where(copies.crowded[rows], CROWD, copies.firsts[rows])
        return cls(thumbnails, label_hashes(targets), sets.astype(np.int32))

    @classmethod
    def names(cls, split: str) -> list[str]:
        return [f"signatures/{split}/{field}" for field in cls._fields]

    def named(self, split: str) -> Iterator[tuple[str, NDArray[Any]]]:
        return zip(self.names(split), self, strict=True)


def label_hashes(targets: Targets) -> LabelHashes:
    hashes = (identity_of_text(sort_key(label).casefold()) % 2**32 or 1 for label in targets.distinct)
    return np.fromiter(hashes, np.uint32)[targets.numbers]
