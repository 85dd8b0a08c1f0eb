"""The figures that a manifest keeps about its samples, and that training relies on."""

import logging
import math
from collections.abc import Iterable

import numpy as np

from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.manifest import NO_LABEL
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.storage import Local

log = logging.getLogger(__name__)


def channel_statistics(blocks: Iterable[Images], channels: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Means and deviations, from sums of whole numbers, so that the order of the samples cannot matter."""
    count, sums, squares = 0, [0] * channels, [0] * channels
    for block in blocks:
        count += block[:, 0].size
        for channel in range(channels):
            pixels = block[:, channel]
            sums[channel] += int(pixels.sum(dtype=np.uint64))
            squares[channel] += int(np.square(pixels, dtype=np.uint16).sum(dtype=np.uint64))
    spreads = [math.sqrt(square * count - total**2) / count for total, square in zip(sums, squares, strict=True)]
    return tuple(total / count for total in sums), tuple(spread or 1.0 for spread in spreads)


def class_counts(labels: Labels, classes: int) -> tuple[int, ...]:
    return tuple(np.bincount(labels[labels != NO_LABEL], minlength=classes).tolist())


def warn_if_edited(dataset: DataSet) -> None:
    """A manifest of format 1 has no checksum, so its figures are measured again if the shards are at hand."""
    manifest, inputs = dataset.manifest, dataset.manifest.inputs
    if manifest.format_version > 1 or not isinstance(dataset.folder, Local):
        return
    measured: dict[str, object] = {"class_counts": class_counts(dataset.labels("train"), len(inputs.classes))}
    if dataset.has_images:
        measured["mean"], measured["deviation"] = channel_statistics(dataset.images("train"), inputs.shape.channels)
    stated = {"class_counts": manifest.class_counts["train"], "mean": inputs.mean, "deviation": inputs.deviation}
    for name in (name for name, value in measured.items() if stated[name] != value):
        log.warning(
            "The `%s` in %s has been edited: the training samples have another. Training uses it as it stands.",
            name,
            dataset.folder / MANIFEST,
        )
