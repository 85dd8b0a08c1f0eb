"""Scores several models on chosen samples, in enough detail for paired tests, and times their networks."""

import math
import timeit
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.shard import Shard
from cnn_mr.datasets.source import Labels
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.reports import run_metered
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, by_model, on_shards
from cnn_mr.models import inference
from cnn_mr.models.model import AnyModel
from cnn_mr.progress import Meter
from cnn_mr.tasks.task import Counts, HeldOut

# A network is timed on about so much arithmetic, within these numbers of samples.
TIMED_MULTIPLICATIONS, LEAST_TIMED, MOST_TIMED = 10**9, 16, 256

Parts = NDArray[np.uint8]


class Questions(NamedTuple):
    """What one model is to answer. `classes` has its number for each class of its data set.

    For each split and shard, `parts` has each sample's part, counted from 1, or 0 to leave it out.
    """

    classes: Labels
    parts: Sequence[tuple[str, Sequence[Parts]]]
    is_timed: bool


class Marks(NamedTuple):
    """Of one shard. `counts` are those of each part that it has, and `seconds` are for one sample, if it was timed.

    If the task is compared by accuracy, `right` has a row for each sample that was scored, split after split.
    """

    counts: Sequence[tuple[int, Counts]]
    right: NDArray[np.bool_]
    is_finite: bool
    seconds: float


class ComparingJob(MapJob[list[Questions], ShardAddress, Marks]):
    def map(self, address: ShardAddress) -> Marks:
        model, asked = self.model(address.model), self.given[address.model]
        with address.opened() as shard, self.progress() as advance:
            marks = (_of_tiles if shard.entry.holds == "tiles" else _of_samples)(model, shard, asked, advance)
        is_timed = marks.is_finite and asked.is_timed and address.number == 0
        return marks._replace(seconds=_seconds_a_sample(model)) if is_timed else marks


def _of_samples(model: AnyModel, shard: Shard, asked: Questions, advance: Callable[[int], None]) -> Marks:
    blocks = list[tuple[HeldOut, Parts]]()
    for split, by_shard in asked.parts:
        if not (parts := by_shard[shard.number]).any():
            continue
        left = parts[parts > 0]
        for block in inference.scored_where(model, shard, split, parts > 0, asked.classes):
            own, left = np.split(left, [len(block.targets)])
            blocks.append((block, own))
            advance(len(own))
    if not all(np.isfinite(block.scores).all() for block, _ in blocks):
        return Marks([], np.zeros(0, bool), False, 0)
    return Marks(_counts(model, blocks), _right(model, [block for block, _ in blocks]), True, 0)


def _of_tiles(model: AnyModel, shard: Shard, asked: Questions, advance: Callable[[int], None]) -> Marks:
    """Part by part, since a shard's masks are too large to hold. Only the loss shows whether the scores are finite."""
    scores = [
        (part, inference.score(model, shard, split, asked.classes, advance=advance, wanted=parts == part))
        for split, by_shard in asked.parts
        for parts in [by_shard[shard.number]]
        for part in np.unique(parts[parts > 0]).tolist()
    ]
    is_finite = all(math.isfinite(score.loss) for _, score in scores)
    return Marks([(part, score.counts) for part, score in scores], np.zeros(0, bool), is_finite, 0)


def _counts(model: AnyModel, blocks: Sequence[tuple[HeldOut, Parts]]) -> list[tuple[int, Counts]]:
    def of_part(part: int) -> Counts:
        chosen = ((block, parts == part) for block, parts in blocks if part in parts)
        return model.task.count(((block.targets[rows], block.scores[rows]) for block, rows in chosen), model.readout())

    with np.errstate(all="ignore"):
        return [(part, of_part(part)) for part in sorted({part for _, parts in blocks for part in parts.tolist()})]


def _right(model: AnyModel, blocks: Sequence[HeldOut]) -> NDArray[np.bool_]:
    if model.task.compared_by != "accuracy":
        return np.zeros(0, bool)
    verdicts = (verdict for block in blocks for verdict in model.task.verdicts(*block, model.readout()))
    return np.fromiter((verdict.true == verdict.predicted for verdict in verdicts), bool)


def _seconds_a_sample(model: AnyModel) -> float:
    """Of the whole network, even where stored features spare its trunk. The first pass also builds its kernels."""
    enough = TIMED_MULTIPLICATIONS * model.recipe.batch // max(1, model.plan().multiplications)
    count = min(MOST_TIMED, max(LEAST_TIMED, enough))
    images, scorer = np.zeros((count, *model.metadata.inputs.shape), np.uint8), model.scorer(count)
    return min(timeit.repeat(lambda: list(inference.outputs(model, [images], scorer)), number=1, repeat=3)) / count


def marked(runner: Runner, trials: Sequence[Trial], questions: list[Questions]) -> list[Sequence[Marks]]:
    """For each trial, its shards' marks."""
    total = sum(
        int(np.count_nonzero(parts)) for asked in questions for _, by_shard in asked.parts for parts in by_shard
    )
    noun = "pictures" if trials[0].model.task.takes_images else "samples"
    meter = Meter("Scored", "tiles" if trials[0].dataset.manifest.holds == "tiles" else noun)
    marks = run_metered(runner, on_shards(runner, ComparingJob, questions, trials), total, meter)
    return by_model(marks, [trial.shards for trial in trials])
