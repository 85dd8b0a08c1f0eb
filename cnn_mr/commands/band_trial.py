"""Measures which of a picture's many bands a trained network should look at. Frozen, it could never learn that."""

import logging
from dataclasses import replace

from cnn_mr.commands.trial_sample import as_numbers, on_the_cpu, sample_of
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.training import first_layer
from cnn_mr.training.convention_trial import by_features
from cnn_mr.training.request import Request
from cnn_mr.training.start import first_model

log = logging.getLogger(__name__)


def with_leading_bands(request: Request, dataset: DataSet) -> Request:
    """The first bands lead, unless others give clearly better features on some training pictures."""
    given = dataset.manifest.inputs
    if not (init := request.init) or not init.model.task.takes_photographs or not init.needs_new_head(given):
        return request
    if not (choices := first_layer.choices(init.model.metadata.inputs, init.inputs_for(dataset))):
        return request
    fresh, tried = (
        first_model(request, dataset),
        {name: replace(init, leading=bands) for name, bands in choices.items()},
    )
    with sample_of(fresh, dataset, "train") as sample:
        models = {name: on_the_cpu(each.carried_into(fresh, request.name)) for name, each in tried.items()}
        outcome = by_features(models, sample, as_numbers(sample.labels("train"), given))
        log.info(
            "The first layer is to look at %s, since nothing did clearly better on %d training pictures (%s: %s).",
            *(outcome.winner, sample.samples("train"), outcome.measure),
            "; ".join(f"{name} {figure:.2f}" for name, figure in outcome.figures.items()),
        )
    return replace(request, init=tried[outcome.winner])
