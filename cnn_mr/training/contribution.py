"""What mappers send to reducers, and how it is added up."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from cnn_mr.errors import Error
from cnn_mr.graph.ops.op import Array
from cnn_mr.training.codecs.codec import Codec, Payload


class Contribution(NamedTuple):
    """One shard's update to a slice of the weights, encoded by a codec, with its sample count and summed loss."""

    shard: int
    samples: int
    loss: float
    payload: Payload


class MissingShard(Error):
    pass


class _FromShard(Protocol):
    @property
    def shard(self) -> int: ...


Part = TypeVar("Part", bound=_FromShard)


def in_shard_order(parts: Iterable[Part], expected: Sequence[int]) -> list[Part]:
    # Hadoop delivers values in any order, and float addition is not associative.
    ordered = sorted(parts, key=attrgetter("shard"))
    found = [part.shard for part in ordered]
    if found != list(expected):
        for shard in sorted(set(expected) - set(found)):
            raise MissingShard(f"the job delivered nothing from shard {shard}, so its result was not used.")
        raise Error("the job delivered a shard twice, or one that was not asked for, so its result was not used.")
    return ordered


def mean_in_shard_order(
    contributions: Iterable[Contribution], shards: Sequence[int], codec: Codec, size: int
) -> tuple[Array, float]:
    """The update and the loss over all samples of these shards."""
    update, loss, samples = np.zeros(size), 0.0, 0
    for part in in_shard_order(contributions, shards):
        values, places = codec.decode(part.payload)
        update[places] += values.astype(np.float64) * part.samples
        loss += part.loss
        samples += part.samples
    return update / samples, loss / samples
