"""Finds which of the usual ways to scale pixels suits a network, from a few labelled pictures."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.shard import Shard
from cnn_mr.datasets.source import Labels
from cnn_mr.models import inference
from cnn_mr.models.model import AnyModel
from cnn_mr.training.judge import features_of

# Every figure is rounded, so that no processor's last bits decide.
_DIGITS = 3
_LEAST_GAIN, _LARGEST_LOGIT = 0.01, 100
# Relative to the features' variance. With only one, features that merely vary in fewer ways would seem better.
_PENALTIES = 0.01, 0.1, 1, 10, 100


class Outcome(NamedTuple):
    """`figures` are each convention's, and `measure` says of what."""

    winner: str
    measure: str
    figures: dict[str, float]


def by_answers(models: Mapping[str, AnyModel], sample: Shard, classes: Labels) -> Outcome:
    """The lowest loss wins, of those whose accuracy is within chance of the best.

    Either alone would mislead. Pixels that are too faint make a network unsure, which can lower its loss, and a network
    without normalisation may rank its classes as well at any scale.
    """
    losses, accuracies = {}, {}
    for name, model in models.items():
        loss, accuracy = inference.loss_and_accuracy([inference.score(model, sample, "train", classes)])
        losses[name] = float(f"{loss:.{_DIGITS}g}") if math.isfinite(loss) else math.inf
        if accuracy is not None:
            accuracies[name] = accuracy
    if not accuracies:
        return Outcome(min(losses, key=losses.__getitem__), "loss", losses)
    best = max(accuracies.values())
    least = best - math.sqrt(best * (1 - best) / sample.samples("train"))
    winner = min((name for name in models if accuracies[name] >= least), key=losses.__getitem__)
    return Outcome(winner, "accuracy", accuracies)


def by_features(models: Mapping[str, AnyModel], sample: Shard, targets: NDArray[np.float64]) -> Outcome:
    """For labels that its own head does not know. The first model is the assumption, and stays unless it is beaten."""
    models = {name: model for name, model in models.items() if not _explodes(model, sample)} or models
    targets = targets - targets.mean(axis=0)
    errors = {name: left_out_errors(_features(model, sample), targets) for name, model in models.items()}
    variance = np.square(targets).sum() or 1
    explained = {name: round(float(1 - error.sum() / variance), _DIGITS) for name, error in errors.items()}
    first, best = next(iter(models)), max(explained, key=explained.__getitem__)
    standard_error = round(float((errors[first] - errors[best]).std() * math.sqrt(len(targets)) / variance), _DIGITS)
    is_beaten = explained[best] - explained[first] > max(standard_error, _LEAST_GAIN)
    return Outcome(best if is_beaten else first, "R² of a new head", explained)


def _explodes(model: AnyModel, sample: Shard) -> bool:
    """Features that are hundreds of times too large may suit a new head, but the layers could not be trained on."""
    images = sample.images("train", 0, 16)
    scores = np.concatenate(list(inference.outputs(model, [images], model.scorer(len(images)))))
    return model.recipe.loss.takes_logits and not np.median(np.abs(scores).max(axis=1)) < _LARGEST_LOGIT


def _features(model: AnyModel, sample: Shard) -> NDArray[np.float64]:
    return features_of(model, model.loader(sample).images("train"), sample.samples("train")).astype(np.float64)


def left_out_errors(features: NDArray[np.float64], targets: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each sample's squared error under a ridge regression that is fitted to the others, which has a closed form."""
    features -= features.mean(axis=0)
    products = features @ features.T
    products /= products.diagonal().mean() or 1
    # The constant gives the regression a bias. Without it, the centring would betray each sample's own target.
    inverses = (np.linalg.inv(products + 100 + penalty * np.eye(len(features))) for penalty in _PENALTIES)
    errors = [np.square(inverse @ targets / inverse.diagonal()[:, None]).sum(axis=1) for inverse in inverses]
    return np.asarray(min(errors, key=np.sum))
