"""Batch normalisation's running statistics, from what each shard has seen."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.shard import Shard
from cnn_mr.graph.ops.op import Array
from cnn_mr.models.inference import batched
from cnn_mr.models.model import AnyModel
from cnn_mr.training.contribution import in_shard_order


class Moments(NamedTuple):
    """`values` are [channel][mean, mean square] over the shard's `samples`."""

    shard: int
    samples: int
    values: Array


def measure(model: AnyModel, shard: Shard, most: int | None) -> Moments:
    """What these very weights give on the shard's training samples, or on the first blocks of them."""
    model = model.for_shard(shard)
    executor = model.executor(most or shard.samples("train"))
    blocks = model.loader(shard).in_order("train", executor.block_size)
    samples = executor.measure(
        model.values, batched(model, islice(blocks, most and math.ceil(most / executor.block_size)))
    )
    return Moments(shard.number, samples, executor.moments())


def merged_statistics(moments: Iterable[Moments], shards: int) -> Array:
    """Each channel's mean and variance over all samples, as a graph's `statistics`.

    Averaging the shards' variances instead would leave out how far apart their means lie.
    """
    parts = in_shard_order(moments, range(shards))
    total = np.zeros(parts[0].values.shape)
    for part in parts:
        total += part.values.astype(np.float64) * part.samples
    mean, square = (total / sum(part.samples for part in parts)).T
    return np.column_stack([mean, np.maximum(square - mean * mean, 0)]).astype(np.float32).ravel()
