"""What every codec offers, and the one that changes nothing."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from cnn_mr.graph.ops.op import Array

# What is sent of one slice of an update.
Payload = Sequence[Array]


class Codec(ABC):
    name: ClassVar[str]
    # The reducer gets the very update that the mapper computed.
    is_exact: ClassVar[bool] = False
    # What it does not send stays with the shard, and is added to its next update.
    keeps_remainder: ClassVar[bool] = False
    # What it sends of an update, for each weight.
    bytes_a_weight: float

    @abstractmethod
    def encode(self, update: Array, slices: Sequence[slice]) -> tuple[Iterable[Payload], Array | None]:
        """A float32 update's payload for each slice, and the remainder."""

    @abstractmethod
    def decode(self, payload: Payload) -> tuple[Array, Array | slice]:
        """Entries of the slice, and their places in it. The others are zero."""


class Float32(Codec):
    name, is_exact, bytes_a_weight = "float32", True, 4

    def encode(self, update: Array, slices: Sequence[slice]) -> tuple[Iterable[Payload], None]:
        return ([update[part]] for part in slices), None

    def decode(self, payload: Payload) -> tuple[Array, slice]:
        return payload[0], slice(None)
