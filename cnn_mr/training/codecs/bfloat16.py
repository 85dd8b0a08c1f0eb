"""Sends the upper half of each float32, rounded to the nearest, and ties to the even one."""

from collections.abc import Iterable, Sequence

from cnn_mr.backends.bfloat16 import narrowed, widened
from cnn_mr.graph.ops.op import Array
from cnn_mr.training.codecs.codec import Codec, Payload


class Bfloat16(Codec):
    name, bytes_a_weight = "bfloat16", 2

    def encode(self, update: Array, slices: Sequence[slice]) -> tuple[Iterable[Payload], None]:
        return ([narrowed(update[part])] for part in slices), None

    def decode(self, payload: Payload) -> tuple[Array, slice]:
        return widened(payload[0]), slice(None)
