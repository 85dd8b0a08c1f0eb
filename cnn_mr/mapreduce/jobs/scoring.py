"""Scores checkpoints on one split. There is no reducer: the driver adds up the few numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.source import Labels
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.reports import run_metered
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, by_model, on_shards
from cnn_mr.models import inference, reference
from cnn_mr.models.inference import Score
from cnn_mr.progress import Progress


class Scoring(NamedTuple):
    """`classes` has each network's number for each class of its data set, if they differ.

    With `picks`, the counts also have the embeddings that were `picked` for each network's reference.
    Unless all samples are scored, `wanted` has a bit for each of each shard's, and all trials have one data set.
    """

    split: str
    classes: Sequence[Labels] = ()
    beam: int = 1
    picks: Sequence[reference.Picks | None] = ()
    wanted: Sequence[NDArray[np.uint8]] = ()


class ScoringJob(MapJob[Scoring, ShardAddress, Score]):
    def map(self, address: ShardAddress) -> Score:
        split, classes, beam, picks, bits = self.given
        numbers = classes[address.model] if classes else None
        with address.opened() as shard, self.progress() as advance:
            wanted = np.unpackbits(bits[shard.number], count=shard.samples(split)) > 0 if bits else None
            found = inference.score(model := self.model(address.model), shard, split, numbers, beam, advance, wanted)
            if picks and (own := picks[address.model]):
                found.counts["picked"] = reference.picked(model, shard, own)
        return found


def score(
    runner: Runner, trials: Sequence[Trial], scoring: Scoring, progress: Progress | None = None
) -> list[Sequence[Score]]:
    """For each trial, its shards' scores. If no data set has the split, no job is run."""
    if not (samples := sum(trial.dataset.manifest.samples(scoring.split) for trial in trials)):
        return [[] for _ in trials]
    if scoring.wanted:
        samples = len(trials) * sum(int(np.bitwise_count(bits).sum()) for bits in scoring.wanted)
    work = on_shards(runner, ScoringJob, scoring, trials)
    scores = run_metered(runner, work, samples, progress) if progress else runner.run(work)
    return by_model(scores, [trial.shards for trial in trials])
