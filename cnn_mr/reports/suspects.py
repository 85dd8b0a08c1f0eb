"""The samples whose labels are most likely wrong: those that a network believes least."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from cnn_mr.checkpoints.study import VERDICTS
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import Labels
from cnn_mr.errors import Error
from cnn_mr.models.inference import scored
from cnn_mr.models.model import AnyModel
from cnn_mr.reports.outcomes import MISTAKES, Example, Outcomes
from cnn_mr.storage import Location
from cnn_mr.tasks.task import UNSCORED, Verdict
from cnn_mr.training.head import left_out, may_know_by_heart
from cnn_mr.training.recipe import TrainingModel

SPLITS = ("train", "validation")
SHARE = 0.1
# By default, as many samples are checked as take a laptop a few minutes.
MULTIPLICATIONS, MOST_CHECKED = 2e13, 100_000


class Suspect(NamedTuple):
    split: str
    row: int
    verdict: Verdict


class Suspects(NamedTuple):
    """The `listed` are the worst of those that were `checked`, of a `total`. The first few are also `shown`."""

    listed: list[dict[str, Any]]
    shown: list[Example]
    checked: int
    total: int


def usual_check(model: AnyModel, has_features: bool) -> int:
    each = 1 if has_features else model.plan().multiplications / model.recipe.batch
    return min(MOST_CHECKED, math.ceil(MULTIPLICATIONS / max(1, each)))


def out_of_fold_in(study: Location, dataset: DataSet) -> dict[str, list[Verdict]]:
    """By split, if a study has them for this data set."""
    if study.kind() != "folder" or (file := study / VERDICTS).kind() != "file":
        return {}
    try:
        fingerprint, verdicts = TypeAdapter(tuple[str, dict[str, list[Verdict]]]).validate_json(file.read())
    except ValidationError as error:
        raise Error(f"{file} is damaged.\nMove it away, and the report does without it.") from error
    return verdicts if fingerprint == dataset.manifest.fingerprint else {}


def suspects_in(
    model: TrainingModel,
    dataset: DataSet,
    features: DataSet | None,
    names: Mapping[str, list[str]],
    numbers: Labels,
    outcomes: Outcomes,
    most: int,
    out_of_fold: Mapping[str, Sequence[Verdict]],
) -> Suspects:
    """Among the split of the `outcomes`, and about `most` training and validation samples, evenly from the shards.

    Where there are verdicts `out_of_fold`, those are taken for all of a split.
    """
    splits = [split for split in SPLITS if split != outcomes.split and dataset.manifest.samples(split)]
    total = sum(map(dataset.manifest.samples, splits))
    known = {outcomes.split: outcomes.verdicts, **out_of_fold}
    found = [Suspect(split, row, verdict) for split in known for row, verdict in enumerate(known[split])]
    for split in (split for split in splits if most and split not in known):
        found += _judged(model, features or dataset, split, numbers, most / total)
    judged = [suspect for suspect in found if suspect.verdict.severity != UNSCORED]
    worst = sorted(judged, key=lambda suspect: -suspect.verdict.severity)[: math.ceil(SHARE * len(judged))]
    listed = [
        {
            "input": names[split][row],
            "split": split,
            "true_label": verdict.true,
            "label": verdict.predicted,
            "probability": verdict.probability,
        }
        for split, row, verdict in worst
    ]
    disputed = [suspect for suspect in worst if suspect.verdict.true != suspect.verdict.predicted][:MISTAKES]
    shown = [
        Example(names[split][row], dataset.image(split, row, model.task.inputs), verdict)
        for split, row, verdict in disputed
    ]
    return Suspects(listed, shown, len(found), total + len(outcomes.verdicts))


def _judged(model: TrainingModel, dataset: DataSet, split: str, numbers: Labels, share: float) -> Iterator[Suspect]:
    start, readout, shards = 0, model.readout(), dataset.holding(split)
    if split == "train" and share >= 1 and may_know_by_heart(model, shards):
        for rows, targets, scores in left_out(model, shards):
            yield from map(partial(Suspect, split), rows, model.task.verdicts(targets, scores, readout))
        return
    for shard in shards:
        blocks = scored(model, shard, split, math.ceil(min(1, share) * shard.samples(split)), numbers)
        with np.errstate(all="ignore"):
            verdicts = [verdict for block in blocks for verdict in model.task.verdicts(*block, readout)]
        yield from (Suspect(split, row, verdict) for row, verdict in enumerate(verdicts, start))
        start += shard.samples(split)
