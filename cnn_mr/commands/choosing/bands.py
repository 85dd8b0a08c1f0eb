"""Measures how to learn pictures from instruments. A frozen network could never find out which bands to look at."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.commands.choosing.network import HEAD_ALONE
from cnn_mr.commands.trial_sample import as_numbers, on_the_cpu, sample_of
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.shard import Shard
from cnn_mr.tasks import task_for
from cnn_mr.training import first_layer
from cnn_mr.training.convention_trial import by_features, left_out_errors
from cnn_mr.training.defaults import FOR_BRIGHTNESS, FOR_BRIGHTNESS_SIDE
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.request import Request
from cnn_mr.training.start import first_model

# The R² that brightness must have, and by how much it must beat the pretrained network's.
_LEAST_EXPLAINED, _LEAST_LEAD = 0.5, 0.1
# In standard deviations.
_KNOTS = np.linspace(-2, 2, 13)


def suited_to_bands(request: Request, dataset: DataSet) -> Request:
    """The first bands lead, unless others give clearly better features on some training pictures.

    Networks are pretrained to ignore brightness. If that is what tells the labels, the default gives way to a new one.
    """
    given = dataset.manifest.inputs
    if not (init := request.init) or not init.model.task.takes_photographs or not init.needs_new_head(given):
        return request
    if not task_for(given).embeds:
        return request
    inputs = init.inputs_for(dataset)
    choices = first_layer.choices(init.model.metadata.inputs, inputs)
    is_ordinary = given.shape.channels in (1, 3) and not (given.levels.range or given.levels.bands)
    may_give_way = bool(request.chosen) and "freeze" not in request.stated and not is_ordinary
    if not (choices or may_give_way):
        return request

    fresh = first_model(request, dataset)

    def with_each(tried: Mapping[str, Sequence[int]]) -> dict[str, TrainingModel]:
        networks = {name: replace(init, leading=bands) for name, bands in tried.items()}
        return {name: on_the_cpu(network.carried_into(fresh, request.name)) for name, network in networks.items()}

    with sample_of(fresh, dataset, "train") as sample:
        targets, count = as_numbers(sample.labels("train"), given), sample.samples("train")
        brightness = _explained_by_brightness(sample, targets) if may_give_way else 0
        if not choices and brightness < _LEAST_EXPLAINED:
            return request
        outcome = by_features(with_each(choices or {init.origin: ()}), sample, targets)
        if choices.get(outcome.winner):
            figures = outcome.figures
            ranked = [choices[name] for name in sorted(figures, key=figures.__getitem__, reverse=True)]
            choices = {outcome.winner: choices[outcome.winner]} | first_layer.refinements(ranked, inputs)
            outcome = by_features(with_each(choices), sample, targets)
            outcome = outcome._replace(figures=figures | outcome.figures)

    if brightness >= max(_LEAST_EXPLAINED, (best := max(outcome.figures.values())) + _LEAST_LEAD):
        reason = (
            f"on {count} training pictures the bands' brightness tells the labels better than {init.origin} does "
            f"(R² {brightness:.2f} against {best:.2f})"
        )
        keys = {"preprocessing.size": FOR_BRIGHTNESS_SIDE}
        network = Choice(subject="Network", choice=f"the recipe {FOR_BRIGHTNESS}", reason=reason, keys=keys)
        others = tuple(choice for choice in request.choices if choice != HEAD_ALONE)
        return replace(request, init=None, chosen=FOR_BRIGHTNESS, choices=others).choosing(network)
    if choices:
        listed = "; ".join(f"{name} {figure:.2f}" for name, figure in outcome.figures.items())
        reason = f"nothing did clearly better on {count} training pictures ({outcome.measure}: {listed})"
        request = request.choosing(Choice(subject="First layer", choice=f"looks at {outcome.winner}", reason=reason))
    return replace(request, init=replace(init, leading=choices.get(outcome.winner, ())))


def _explained_by_brightness(sample: Shard, targets: NDArray[np.float64]) -> float:
    """The R² of a plane through all the bands' means, or of a curve through one band's, whichever is higher."""
    means = np.concatenate(
        [sample.images("train", row, row + 1).mean(axis=(2, 3)) for row in range(sample.samples("train"))]
    )
    scores = (means - means.mean(axis=0)) / np.maximum(means.std(axis=0), 0.01)
    curves = [np.exp(-4 * np.square(band[:, None] - _KNOTS)) for band in scores.T]
    targets = targets - targets.mean(axis=0)
    error = min(left_out_errors(features, targets).sum() for features in (scores, *curves))
    variance = np.square(targets).sum()
    return round(float(1 - error / variance), 3) if variance else 0
