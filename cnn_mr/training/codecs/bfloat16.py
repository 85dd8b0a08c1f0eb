"""Sends the upper half of each float32, rounded to the nearest, and ties to the even one."""

from collections.abc import Iterable, Sequence

import numpy as np

from cnn_mr.graph.ops.op import Array
from cnn_mr.training.codecs.codec import Codec, Payload

_NAN = 0x7FC0


class Bfloat16(Codec):
    name, bytes_a_weight = "bfloat16", 2

    def encode(self, update: Array, slices: Sequence[slice]) -> tuple[Iterable[Payload], None]:
        return ([_rounded(update[part])] for part in slices), None

    def decode(self, payload: Payload) -> tuple[Array, slice]:
        return widened(payload[0]), slice(None)


def _rounded(values: Array) -> Array:
    bits = values.view(np.uint32)
    halves = ((bits + (0x7FFF + ((bits >> 16) & 1))) >> 16).astype(np.uint16)
    halves[np.isnan(values)] = _NAN  # Rounding could carry it over to zero.
    return halves


def widened(halves: Array) -> Array:
    return (halves.astype(np.uint32) << 16).view(np.float32)
