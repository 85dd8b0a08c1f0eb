"""Batch normalisation's running statistics, from what each shard has seen."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.shard import Shard
from cnn_mr.graph.ops.op import Array
from cnn_mr.models.inference import batched
from cnn_mr.models.model import AnyModel

# For weights that no mapper has run, this many samples are measured in all, and on each shard at least the second.
MEASURED_SAMPLES, LEAST_MEASURED = 1024, 128


class Moments(NamedTuple):
    """`values` are [channel][mean, mean square] over the shard's `samples`."""

    shard: int
    samples: int
    values: Array


def samples_to_measure(shards: int) -> int:
    """On each of them."""
    return max(LEAST_MEASURED, math.ceil(MEASURED_SAMPLES / shards))


def measure(model: AnyModel, shard: Shard, most: int | None) -> Moments:
    """What these very weights give on the shard's training samples, or on the first blocks of them."""
    model = model.for_shard(shard)
    executor = model.executor(most or shard.samples("train"))
    blocks = model.loader(shard).in_order("train", executor.block_size)
    samples = executor.measure(
        model.values, batched(model, islice(blocks, most and math.ceil(most / executor.block_size)))
    )
    return Moments(shard.number, samples, executor.moments())


class Merged(NamedTuple):
    """Sums of shards' moments. Averaging their variances instead would leave out how far apart their means lie."""

    samples: int = 0
    sums: Array = np.zeros(2)

    def plus(self, moments: Moments) -> "Merged":
        return Merged(self.samples + moments.samples, self.sums + moments.values.astype(np.float64) * moments.samples)

    @property
    def statistics(self) -> Array:
        """Each channel's mean and variance over all samples, as a graph lays them out."""
        mean, square = (self.sums / self.samples).T
        return np.column_stack([mean, np.maximum(square - mean * mean, 0)]).astype(np.float32).ravel()
