"""Fits new heads to the features of their frozen trunks, each in one task."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.shard import Shard, write_shard
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.jobs.features import Selection, compute_features
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, shards_of
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.work import MB, Needs, Work
from cnn_mr.runtime.executor import Tally
from cnn_mr.storage.arrays import AnyArray
from cnn_mr.storage.temporary import temporary_folder
from cnn_mr.training import head
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)


class Features(NamedTuple):
    """The first `samples` training samples of each shard."""

    shards: Sequence[ShardAddress]
    samples: int


class HeadJob(MapJob[None, Features, tuple[AnyArray, Tally]]):
    def map(self, features: Features) -> tuple[AnyArray, Tally]:
        model, labels, blocks = self.model(self.number), [], []
        for address in features.shards:
            with address.opened() as shard:
                labels.append(shard.labels("train")[: features.samples])
                blocks.append(shard.images("train", 0, features.samples).view(np.float32))
        with temporary_folder() as folder:
            splits = {"train": (np.concatenate(labels), blocks)}
            entry = write_shard(folder / "gathered", head.feature_shape(model), splits, "features")
            blocks.clear()
            weights, tally = head.fitted_head(model, Shard(0, folder / "gathered", entry))
        return self.kept("weights", weights), tally


def fit_heads(runner: Runner, trials: Sequence[Trial]) -> list[tuple[TrainingModel, Tally]]:
    """Each model has only its head to train. Its data set has its features, or else the images."""
    of_images = [trial for trial in trials if trial.dataset.manifest.holds != "features"]
    with runner.depot.folder("head") as folder:
        computed = []
        if of_images:
            log.info("Fitting the head to the features of %s samples first.", f"{sum(map(_samples, of_images)):,}")
            selections = [Selection(["train"], _samples_a_shard(trial)) for trial in of_images]
            computed = compute_features(runner, of_images, selections, folder)
        inputs = []
        for trial in trials:
            has_features = trial.dataset.manifest.holds == "features"
            shards = shards_of(runner.stage(trial.dataset)) if has_features else computed.pop(0)
            inputs.append(Features(shards, _samples_a_shard(trial)))
        models = [ShippedModel.of(trial.model, runner.depot) for trial in trials]
        work = Work(HeadJob, None, inputs, len(inputs), Needs.of_all(map(_needs, trials)), models, folder)
        return [
            (model.with_values(model.values._replace(weights=np.asarray(weights))), tally)
            for (model, _), (weights, tally) in zip(trials, runner.run(work), strict=True)
        ]


def _samples_a_shard(trial: Trial) -> int:
    return max(1, head.MOST_FITTED // head.feature_shape(trial.model).size // trial.shards)


def _samples(trial: Trial) -> int:
    return min(_samples_a_shard(trial) * trial.shards, trial.dataset.manifest.samples("train"))


def _needs(trial: Trial) -> Needs:
    """A task holds the features, and L-BFGS's history twice over."""
    held = 4 * _samples(trial) * head.feature_shape(trial.model).size + 400 * trial.model.graph.weights.size
    needs = Needs.to_run(trial.model)
    return needs._replace(mapper_mb=needs.mapper_mb + held // MB)
