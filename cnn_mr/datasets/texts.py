"""Labels that are texts: a row of characters' numbers for each image."""

from collections.abc import Sequence

import numpy as np

from cnn_mr.datasets.manifest import NO_LABEL
from cnn_mr.datasets.source import MAX_CLASSES, Labels
from cnn_mr.errors import Error


def alphabet_of(texts: Sequence[str], origin: object) -> tuple[str, ...]:
    alphabet = tuple(sorted(set().union(*texts)))
    if len(alphabet) > MAX_CLASSES:
        raise Error(f"{origin} has {len(alphabet):,} different characters, past the limit of {MAX_CLASSES:,}.")
    return alphabet


def numbered(text: str, alphabet: Sequence[str]) -> Labels:
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    return np.searchsorted(np.array(list(map(ord, alphabet)), "<u4"), codes).astype(np.int32)


def as_rows(texts: Sequence[str], alphabet: Sequence[str]) -> Labels:
    lengths = np.array(list(map(len, texts)))
    rows = np.full((len(texts), lengths.max()), NO_LABEL, np.int32)
    rows[np.arange(lengths.max()) < lengths[:, None]] = numbered("".join(texts), alphabet)
    return rows
