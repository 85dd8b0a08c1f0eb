"""Shows a sample of the training pictures to frozen networks in several views, and returns their features."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.identities import GIVEN, KEY
from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.loader import Loader
from cnn_mr.datasets.pixels import without_pillows_warnings
from cnn_mr.datasets.source import Labels
from cnn_mr.datasets.views import View
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, by_model, on_shards
from cnn_mr.storage.arrays import AnyArray
from cnn_mr.training.judge import features_of
from cnn_mr.training.recipe import TrainingModel

# The sample is drawn from the pictures of the least identities, so that it does not depend on the shards.
POOL = 2**14


class Viewing(NamedTuple):
    """Each shard's `rows` in the pool, and their `ranks` there.

    A row is taken if its rank is below the `limit`, or below that of its class or one of its tags.
    """

    views: list[View]
    rows: list[list[int]]
    ranks: list[list[int]]
    limit: int
    limits: list[int]


class Viewed(NamedTuple):
    """`features` are [view][sample][feature]. Copies and groups share their `keys`."""

    features: NDArray[np.float32]
    labels: Labels
    keys: NDArray[np.uint64]


class ViewsJob(MapJob[Viewing, ShardAddress, tuple[list[int], AnyArray, AnyArray] | None]):
    def map(self, address: ShardAddress) -> tuple[list[int], AnyArray, AnyArray] | None:
        views, rows, ranks, limit, limits = self.given

        def limit_for(label: Labels) -> int:
            return max([limit, *(limits[number] for number in label.flat if limits and number >= 0)])

        with address.opened() as shard, without_pillows_warnings:
            labels, pool = shard.labels("train"), zip(rows[address.number], ranks[address.number], strict=True)
            taken = {row: rank for row, rank in pool if rank < limit_for(labels[row])}
            if not taken:
                return None
            model = self.model(address.model)
            inputs = model.metadata.inputs
            images = (
                view.of(image, rank, inputs)[None]
                for view in views
                for image, rank in zip(
                    Loader(shard, view.inputs(inputs)).each_of("train", list(taken)), taken.values(), strict=True
                )
            )
            features = features_of(model, images, len(views) * len(taken))
        by_view = features.reshape(len(views), len(taken), -1)
        return list(taken.values()), self.kept("features", by_view), labels[list(taken)]


def viewed(
    runner: Runner, dataset: DataSet, models: Sequence[TrainingModel], views: Sequence[View], samples: int
) -> list[Viewed]:
    """What each model makes of about so many pictures, which are shared equally between any classes or tags."""
    manifest, identities = dataset.manifest, dataset.identities("train")
    total = manifest.samples("train")
    if identities is None:  # The first rows stand for all, since samples are shuffled among the shards.
        identities = np.arange(total, dtype=np.uint64)[:, None].repeat(KEY + 1, axis=1)
    pool = np.argsort(identities[:, GIVEN], kind="stable")[:POOL]
    counts = manifest.class_counts["train"] if manifest.inputs.kind != VALUES else ()
    limit = {VALUES: samples, TAGS: samples // 2}.get(manifest.inputs.kind, 0)
    limits = [-(-(samples - limit) * total // (len(counts) * max(1, count))) for count in counts]
    pool = pool[: max([limit, *limits])]
    ends = list(pairwise(accumulate((shard.samples.get("train", 0) for shard in manifest.shards), initial=0)))
    ranks = [np.flatnonzero((start <= pool) & (pool < end)) for start, end in ends]
    rows = [(pool[taken] - start).tolist() for taken, (start, _) in zip(ranks, ends, strict=True)]

    trials = [Trial(model, dataset) for model in models]
    viewing = Viewing(list(views), rows, [taken.tolist() for taken in ranks], limit, limits)
    work = on_shards(runner, ViewsJob, viewing, trials)
    with runner.depot.folder("views") as folder:
        outputs = runner.run(replace(work, folder=folder, needs=work.needs._replace(mapper_uses_storage=True)))
        results = []
        for shards in by_model(outputs, [trial.shards for trial in trials]):
            taken, features, labels = zip(*filter(None, shards), strict=True)
            order = np.argsort(found := np.concatenate(taken))
            in_order = np.concatenate(list(map(np.asarray, features)), axis=1)[:, order]
            results.append(Viewed(in_order, np.concatenate(labels)[order], identities[pool[found[order]], KEY]))
        return results
