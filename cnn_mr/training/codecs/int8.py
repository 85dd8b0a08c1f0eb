"""Sends a byte for each entry, and a scale for each block of them (as Dettmers et al. 2022 store optimisers' state)."""

from collections.abc import Iterable, Sequence

import numpy as np

from cnn_mr.graph.ops.op import Array
from cnn_mr.training.codecs.codec import Codec, Payload

# One large entry coarsens only its own block. A slice is a whole number of them.
BLOCK = 1024
STEPS = 127


class Int8(Codec):
    """It rounds to the nearest step and draws nothing, so every machine sends the same bytes."""

    name, bytes_a_weight = "int8", 1 + 4 / BLOCK

    def encode(self, update: Array, slices: Sequence[slice]) -> tuple[Iterable[Payload], None]:
        return (_quantised(update[part]) for part in slices), None

    def decode(self, payload: Payload) -> tuple[Array, slice]:
        steps, scales = payload
        return steps * np.repeat(scales, BLOCK)[: len(steps)], slice(None)


def _quantised(values: Array) -> Payload:
    """A block that is not finite gets such a scale, and so stays so."""
    scales = np.maximum.reduceat(np.abs(values), np.arange(0, len(values), BLOCK)) / np.float32(STEPS)
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(np.rint(values / np.repeat(scales, BLOCK)[: len(values)]), copy=False)
    return steps.clip(-STEPS, STEPS).astype(np.int8), scales
