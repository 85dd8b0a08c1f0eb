"""Says how well a new head would do on its frozen trunk, by samples that it is not fitted to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.identities import KEY, Identities
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.jobs.features import SPLITS
from cnn_mr.mapreduce.jobs.head import Features, on_features
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.training import head


class HeadVerdict(NamedTuple):
    """`skill` is 0 for guessing and 1 for no mistake, and `figure` is what it comes from, in words.

    It is as sure as a share of `worth` samples. That is zero if none could be held out.
    """

    skill: float
    figure: str
    worth: int


class Folded(NamedTuple):
    """`keys` decide the folds of the training samples, of which the classes have these `counts`."""

    features: Features
    keys: Identities
    counts: Sequence[int]

    @classmethod
    def of(cls, features: Features, dataset: DataSet) -> "Folded":
        identities, sizes = dataset.identities("train"), [shard.samples["train"] for shard in dataset.manifest.shards]
        keys = np.arange(sum(sizes), dtype=np.uint64) if identities is None else identities[:, KEY]
        by_shard = np.split(keys, np.cumsum(sizes))
        taken = [
            by_shard[shard.number][: min(features.samples, shard.entry.samples["train"])] for shard in features.shards
        ]
        return cls(features, np.concatenate(taken), dataset.manifest.class_counts["train"])


class JudgingJob(MapJob[None, Folded, HeadVerdict]):
    def map(self, folded: Folded) -> HeadVerdict:
        with folded.features.gathered(model := self.model(self.number)) as shard:
            held_out = head.held_out(model, shard, folded.keys)
        if not (samples := len(held_out.targets)):
            return HeadVerdict(0.0, "no picture could be held out", 0)
        with np.errstate(all="ignore"):  # The run itself reports overflow.
            readout = model.readout()
            if model.may_rebalance(folded.counts) and np.isfinite(held_out.scores).all():
                readout, _ = model.task.rebalanced(held_out, readout, folded.counts)
            skill, figure = model.task.skill(held_out, readout)
        which = "validation" if samples == shard.samples("validation") else "held-out"
        figure = f"{figure} on {samples:,} {which} picture{'s' * (samples > 1)}"
        # The last bits of NumPy's sums depend on the processor.
        return HeadVerdict(round(float(skill), 3), figure, round(model.task.worth(held_out.targets)))


def judge_head(runner: Runner, trial: Trial, dataset: DataSet) -> HeadVerdict:
    """The trial has the features of `dataset`."""
    with runner.depot.folder("judging") as folder:
        features = Features.of(runner, trial, SPLITS)
        return runner.run(on_features(runner, JudgingJob, [trial], [Folded.of(features, dataset)], folder))[0]
