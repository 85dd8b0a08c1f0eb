"""The figures that a manifest keeps about its samples, and that training relies on."""

import logging
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.manifest import NO_LABEL
from cnn_mr.datasets.masks.stored import CLASS, PIXELS
from cnn_mr.datasets.source import Images, Labels
from cnn_mr.storage import Local

log = logging.getLogger(__name__)


class ChannelSums(NamedTuple):
    """Of each channel's pixels and their squares. They are whole numbers, so the samples' order cannot matter."""

    pixels: int
    sums: Sequence[int]
    squares: Sequence[int]

    @classmethod
    def of(cls, block: Images) -> "ChannelSums":
        channels = [block[:, channel] for channel in range(block.shape[1])]
        squares = [int(np.square(plane, dtype=np.uint16).sum(dtype=np.uint64)) for plane in channels]
        return cls(channels[0].size, [int(plane.sum(dtype=np.uint64)) for plane in channels], squares)

    @classmethod
    def over(cls, parts: Iterable["ChannelSums"]) -> "ChannelSums":
        pixels, sums, squares = zip(*parts, strict=True)
        return cls(sum(pixels), *(list(map(sum, zip(*rows, strict=True))) for rows in (sums, squares)))

    @property
    def statistics(self) -> dict[str, tuple[float, ...]]:
        count, pairs = self.pixels, zip(self.sums, self.squares, strict=True)
        deviation = tuple(math.sqrt(square * count - total**2) / count or 1.0 for total, square in pairs)
        return {"mean": tuple(total / count for total in self.sums), "deviation": deviation}


def class_counts(labels: Labels, classes: int) -> tuple[int, ...]:
    """Of values, every sample has each. Of tiles, it counts the pixels."""
    if labels.ndim == 3:
        rows = labels[labels[..., CLASS] != NO_LABEL]
        np.add.at(pixels := np.zeros(classes, np.int64), rows[:, CLASS], rows[:, PIXELS])
        return tuple(pixels.tolist())
    if labels.dtype.kind == "f":
        return (len(labels),) * classes
    return tuple(np.bincount(labels[labels != NO_LABEL], minlength=classes).tolist())


def warn_if_edited(dataset: DataSet) -> None:
    """A manifest that has no checksum has its figures measured again, if the shards are at hand."""
    manifest, inputs = dataset.manifest, dataset.manifest.inputs
    if manifest.has_checksum or not isinstance(dataset.folder, Local):
        return
    measured: dict[str, object] = {"class_counts": class_counts(dataset.labels("train"), len(inputs.classes))}
    if dataset.has_images:
        measured |= ChannelSums.over(map(ChannelSums.of, dataset.images("train"))).statistics
    stated = {"class_counts": manifest.class_counts["train"], "mean": inputs.mean, "deviation": inputs.deviation}
    for name in (name for name, value in measured.items() if stated[name] != value):
        log.warning(
            "The `%s` in %s has been edited: the training samples have another. Training uses it as it stands.",
            name,
            dataset.folder / MANIFEST,
        )
