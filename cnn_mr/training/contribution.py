"""What mappers send to reducers, and how it is added up."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from cnn_mr.errors import Error
from cnn_mr.graph.ops.op import Array
from cnn_mr.training.codecs.codec import Codec, Payload


class Contribution(NamedTuple):
    """One shard's update to a slice of the weights, encoded by a codec, with its sample count and summed loss.

    `squares` are that slice of its inner optimiser's mean squared gradients, if the reducer is to keep them.
    """

    shard: int
    samples: int
    loss: float
    payload: Payload
    squares: Array | None = None


class MissingShard(Error):
    pass


class _FromShard(Protocol):
    @property
    def shard(self) -> int: ...


Part = TypeVar("Part", bound=_FromShard)


def in_shard_order(parts: Iterable[Part], expected: Sequence[int]) -> Iterator[Part]:
    """Float addition is not associative. Only a part that comes early is held, and our runners deliver none early."""
    early, done = dict[int, Part](), 0
    for part in parts:
        if part.shard in early or part.shard not in expected[done:]:
            raise Error("the job delivered a shard twice, or one that was not asked for, so its result was not used.")
        early[part.shard] = part
        while done < len(expected) and expected[done] in early:
            yield early.pop(expected[done])
            done += 1
    if done < len(expected):
        raise MissingShard(f"the job delivered nothing from shard {expected[done]}, so its result was not used.")


def mean_in_shard_order(
    contributions: Iterable[Contribution], shards: Sequence[int], codec: Codec, size: int
) -> tuple[Array, float]:
    """The update and the loss over all samples of these shards."""
    update, loss, samples = np.zeros(size), 0.0, 0
    for part in in_shard_order(contributions, shards):
        values, places = codec.decode(part.payload)
        update[places] += np.multiply(values, part.samples, dtype=np.float64)
        loss += part.loss
        samples += part.samples
    update /= samples
    return update, loss / samples
