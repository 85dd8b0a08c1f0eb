"""The mean of the best trials' weights (Wortsman et al. 2022). It can work where they began at the same weights."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.checkpoints.study import TrialRecord
from cnn_mr.training.recipe import TrainingModel

_MOST = 3


def kinship(model: TrainingModel) -> str:
    """Equal for models whose weights can be averaged."""
    metadata = model.metadata
    return repr((metadata.init or model.recipe.seed, model.recipe.layers, metadata.inputs, metadata.fingerprint))


def to_average(ranked: Sequence[TrialRecord], kinships: Mapping[int, str]) -> list[TrialRecord]:
    """The best that has any kin, and the best of those."""
    families = ([kin for kin in ranked if kinships[kin.number] == kinships[trial.number]] for trial in ranked)
    return next((family[:_MOST] for family in families if len(family) > 1), [])


def mean_of(models: Iterable[TrainingModel], name: str) -> TrainingModel:
    """All else is that of the first among those that train the most weights. It has yet to be finished."""
    sums, count, kept = dict[str, np.typing.NDArray[np.float64]](), 0, None
    for model in models:
        for key, array in model.checkpoint.weights.items():
            sums[key] = np.add(sums.get(key, 0), array, dtype=np.float64)
        count += 1
        kept = model if not kept or model.graph.weights.size > kept.graph.weights.size else kept
    assert kept
    mean = kept.with_values(kept.graph.flat({key: (sums.pop(key) / count).astype(np.float32) for key in list(sums)}))
    choice = Choice(subject="Weights", choice=name, reason="those did best on validation data")
    return mean.amended(stopped=None, answered=None, choices=(*mean.metadata.choices, choice))
