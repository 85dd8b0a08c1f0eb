"""The HTML report. The template escapes all text, and the page runs no script and loads nothing."""

from collections import Counter
from typing import Any

import jinja2
import numpy as np
import yaml

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.network.layers import Activation, BatchNorm, Conv, Dense, Residual
from cnn_mr.reports import pictures, plots
from cnn_mr.reports.confusion import Confusion
from cnn_mr.reports.layers import describe_layers, outputs
from cnn_mr.reports.outcomes import Outcomes
from cnn_mr.training.model import Model

# Past this, the matrix is cut down to the classes that are confused most.
MATRIX_CLASSES = 80
MAX_MAPPED_LAYERS = 12


def page(title: str, checkpoint: Checkpoint, outcomes: Outcomes | None) -> str:
    model, history = Model(checkpoint), checkpoint.facts.history
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.filters["style"] = lambda value, style: "-" if value is None else format(value, style)
    templates.filters["picture"] = pictures.picture
    weights = {name.partition("/")[0]: it for name, it in checkpoint.weights.items() if name.endswith("/weight")}
    slowest = Counter(int(np.argmax(it.mapper_seconds)) for it in history if len(it.mapper_seconds) > 1)
    matrix = outcomes.confusion if outcomes else None
    return templates.get_template("report.html").render(
        title=title,
        facts=checkpoint.facts,
        model=model,
        sha256=checkpoint.weights_sha256,
        best=checkpoint.best_iteration(),
        validation=next((it for it in reversed(history) if it.validation_accuracy is not None), None),
        curves=history and plots.learning_curves(history),
        times=history and plots.times(history),
        slowest=slowest,
        timeline=checkpoint.facts.timeline and plots.timeline(checkpoint.facts.timeline),
        layers=describe_layers(checkpoint),
        filters=_first_filters(model, checkpoint),
        histograms=plots.histograms(weights),
        recipe=yaml.safe_dump(checkpoint.facts.recipe, sort_keys=False, default_flow_style=None),
        outcomes=outcomes,
        maps=outcomes and _feature_maps(model, outcomes),
        **({} if matrix is None else _of_classes(matrix, checkpoint.facts.inputs.classes)),
    )


def _first_filters(model: Model, checkpoint: Checkpoint) -> tuple[str, list[str]]:
    """A dense layer's weights are shown in the shape of its input."""
    first = next((it for it in model.network.layers if isinstance(it.layer, Conv | Dense)), None)
    if not first or model.facts.inputs.kind == "language":
        return "", []
    weights = checkpoint.arrays_of(first.name)["weight"]
    return first.name, pictures.filters(
        weights.reshape(-1, *first.input) if isinstance(first.layer, Dense) else weights
    )


def _of_classes(confusion: Confusion, classes: tuple[str, ...]) -> dict[str, Any]:
    shown = confusion.most_confused(MATRIX_CLASSES)
    rows = zip(shown, confusion.rows(shown), strict=True)
    return {
        "macro": confusion.macro(),
        "per_class": confusion.per_class(classes),
        "commonest": [(classes[i], classes[j], count) for i, j, count in confusion.commonest_mistakes(10)],
        "matrix": [(classes[i], row[shown].tolist(), max(1, int(row.sum()))) for i, row in rows],
    }


def _feature_maps(model: Model, outcomes: Outcomes) -> dict[str, list[str]]:
    maps, convolution = {}, None
    for placed, output in outputs(model, outcomes.sample.image[None]):
        # A convolution is shown after its activation, if one follows.
        if isinstance(model.recipe.layers[placed.entry], Conv | Residual) and isinstance(placed.layer, Conv):
            convolution = placed.name
        elif not isinstance(placed.layer, Activation | BatchNorm):
            convolution = None
        if convolution:
            maps[convolution] = output[0]
    return {name: pictures.feature_maps(it) for name, it in list(maps.items())[:MAX_MAPPED_LAYERS]}
