"""Sends only an update's largest entries, and adds the rest to the next one (as Stich et al. 2018 analyse)."""

import math
from collections.abc import Sequence

import numpy as np

from cnn_mr.backends.bfloat16 import widened
from cnn_mr.graph.ops.op import Array
from cnn_mr.training.codecs.codec import Codec, Payload

# A gap is as many of these bytes as fit into it, and then its rest.
_LONG_GAP = 255


class Truncation(Codec):
    """A payload is the entries' upper halves (as bfloat16) and the gaps between their places: about 3 bytes each."""

    name, keeps_remainder = "truncation", True

    def __init__(self, share: float) -> None:
        self._share, self.bytes_a_weight = share, 3 * share

    def encode(self, update: Array, slices: Sequence[slice]) -> tuple[list[Payload], Array]:
        sizes, count = np.nan_to_num(np.abs(update), nan=np.inf), math.ceil(self._share * len(update))
        least = np.partition(sizes, -count)[-count]
        chosen = sizes > least
        chosen[np.flatnonzero(sizes == least)[: count - chosen.sum()]] = True  # Of equals, the first.
        halves = np.where(chosen, update.view(np.uint32) >> 16, 0).astype(np.uint16)
        remainder = update - widened(halves)
        return [(halves[part][chosen[part]], _gaps(np.flatnonzero(chosen[part]))) for part in slices], remainder

    def decode(self, payload: Payload) -> tuple[Array, Array]:
        halves, gaps = payload
        return widened(halves), np.cumsum(gaps, dtype=np.intp)[gaps != _LONG_GAP]


def _gaps(places: Array) -> Array:
    long, rest = np.divmod(np.diff(places, prepend=0), _LONG_GAP)
    gaps = np.full(long.sum() + len(rest), _LONG_GAP, np.uint8)
    gaps[np.cumsum(long + 1) - 1] = rest
    return gaps
