"""What every codec offers, and the one that changes nothing."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from cnn_mr.graph.ops.op import Array

# What is sent of one slice of an update.
Payload = Sequence[Array]


class Codec(ABC):
    # For messages.
    name: ClassVar[str]
    # What it does not send stays with the shard, as a remainder that is added to its next update.
    is_lossy: ClassVar[bool]

    @abstractmethod
    def encode(self, update: Array, slices: Sequence[slice]) -> tuple[list[Payload], Array | None]:
        """A float32 update's payload for each slice, and the remainder."""

    @abstractmethod
    def decode(self, payload: Payload) -> tuple[Array, Array | slice]:
        """Entries of the slice, and their places in it. The others are zero."""


class Float32(Codec):
    name, is_lossy = "float32", False

    def encode(self, update: Array, slices: Sequence[slice]) -> tuple[list[Payload], None]:
        return [[update[part]] for part in slices], None

    def decode(self, payload: Payload) -> tuple[Array, slice]:
        return payload[0], slice(None)
