"""Shows crops of the training tiles to an untrained network in several views, and returns a few pixels' features."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.identities import GIVEN, KEY
from cnn_mr.datasets.masks.crops import Crop
from cnn_mr.datasets.masks.loader import TileLoader
from cnn_mr.datasets.masks.tiles import IGNORED
from cnn_mr.datasets.pixels import without_pillows_warnings
from cnn_mr.datasets.source import Images, Rows
from cnn_mr.datasets.views import View
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.jobs.views import Viewed
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, on_shards
from cnn_mr.models.embeddings import cut_before_head
from cnn_mr.models.inference import outputs
from cnn_mr.randomness import Draws, Purpose
from cnn_mr.training.recipe import TrainingModel

CROPS = 64


class PixelViewing(NamedTuple):
    """Each shard's crops, as a rank and a row. So many `pixels` are taken of each."""

    views: list[View]
    crops: list[list[tuple[int, int]]]
    pixels: int


class Pixels(NamedTuple):
    """Of one crop. `features` are [view][pixel][feature]."""

    rank: int
    features: NDArray[np.float32]
    classes: Images


class PixelViewsJob(MapJob[PixelViewing, ShardAddress, list[Pixels]]):
    def map(self, address: ShardAddress) -> list[Pixels]:
        with without_pillows_warnings:
            return list(self._pixels(address))

    def _pixels(self, address: ShardAddress) -> Iterator[Pixels]:
        (views, crops, count), model = self.given, self.model(address.model)
        trunk, inputs = model.half(cut_before_head(model.graph), 0), model.metadata.inputs
        scorer, (channels, height, width) = trunk.scorer(len(views)), trunk.graph.output
        step = inputs.shape.height // height
        with address.opened() as shard:
            loader, labels = TileLoader(shard, inputs), shard.labels("train")
            for rank, row in crops[address.number]:
                [crop] = Crop.drawn(draws := Draws(0, Purpose.PROBES, rank), 1)
                tile = loader.decoded(shard.rows("train", [row])[0], labels[row])
                image, mask = crop.of(tile, inputs, Augmentation(by_class=1))
                classes = mask[step // 2 :: step, step // 2 :: step].ravel()
                cells, places = _evenly(classes, count, draws), np.arange(height * width).reshape(1, height, width)
                maps = outputs(trunk, (view.of(image, rank, inputs)[None] for view in views), scorer)
                features = [
                    each.reshape(channels, -1)[:, np.argsort(view.of(places, rank, inputs).ravel())[cells]].T
                    for view, each in zip(views, np.concatenate(list(maps)), strict=True)
                ]
                yield Pixels(rank, np.nan_to_num(np.array(features), posinf=0, neginf=0), classes[cells])


def _evenly(classes: Images, count: int, draws: Draws) -> Rows:
    """So many places, shared between the classes that are there."""
    order, present = draws.permutation(len(classes)), np.unique(classes[classes != IGNORED])
    return np.concatenate(
        [order[:0], *(order[classes[order] == each][: count // len(present) + 1] for each in present)]
    )


def pixels_viewed(
    runner: Runner, dataset: DataSet, models: Sequence[TrainingModel], views: Sequence[View], samples: int
) -> list[Viewed]:
    """About so many pixels, from the tiles of the least identities, so that the shards do not decide."""
    identities, [model] = dataset.identities("train"), models
    assert identities is not None
    rows = np.resize(np.argsort(identities[:, GIVEN], kind="stable")[:CROPS], CROPS)
    ends = pairwise(accumulate((shard.samples.get("train", 0) for shard in dataset.manifest.shards), initial=0))
    crops = [
        [(rank, row - start) for rank, row in enumerate(rows.tolist()) if start <= row < end] for start, end in ends
    ]
    work = on_shards(runner, PixelViewsJob, PixelViewing(list(views), crops, samples // CROPS), [Trial(model, dataset)])
    ranks, features, classes = zip(*sorted(crop for shard in runner.run(work) for crop in shard), strict=True)
    keys = np.repeat(identities[rows[list(ranks)], KEY], list(map(len, classes)))
    return [Viewed(np.concatenate(features, axis=1), np.concatenate(classes).astype(np.int32), keys)]
