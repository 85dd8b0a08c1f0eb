"""The HTML report. The template escapes all text, and the page runs no script and loads nothing."""

from collections import Counter
from typing import Any

import jinja2
import numpy as np
import yaml

from cnn_mr.checkpoints.study import Study
from cnn_mr.models.inference import node_outputs
from cnn_mr.models.masks import palette
from cnn_mr.reports import pictures, plots, trials
from cnn_mr.reports.copies import Copies
from cnn_mr.reports.layers import describe_layers
from cnn_mr.reports.masks import MaskOutcomes
from cnn_mr.reports.outcomes import Outcomes
from cnn_mr.reports.suspects import Suspects
from cnn_mr.tasks.confusion import Confusion
from cnn_mr.tasks.coverage import landmarks
from cnn_mr.tasks.intervals import in_words
from cnn_mr.training.recipe import TrainingModel

# Past this, the matrix is cut down to the classes that are confused most.
MATRIX_CLASSES = 80
MAX_LAYERS_SHOWN = 12
MAX_TARGETS_SHOWN = 8


def page(
    title: str,
    model: TrainingModel,
    found: Outcomes | MaskOutcomes | None,
    suspects: Suspects | None,
    copies: Copies | None,
    warning: str | None,
    study: Study | None = None,
) -> str:
    """The model may be the winner of a `study`."""
    checkpoint, history = model.checkpoint, model.metadata.history
    outcomes, masks = (None, found) if isinstance(found, MaskOutcomes) else (found, None)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.filters["style"] = lambda value, style: "-" if value is None else format(value, style)
    templates.filters["bounds"] = lambda ends, style: " to ".join(format(end, style) for end in ends) if ends else "-"
    templates.filters["picture"] = pictures.picture
    templates.filters["interval"] = in_words
    weights = {name.partition("/")[0]: array for name, array in checkpoint.weights.items() if name.endswith("/weight")}
    slowest = Counter(int(np.argmax(record.mapper_seconds)) for record in history if len(record.mapper_seconds) > 1)
    so_far = [record for record in history if record.iteration <= model.metadata.iteration]
    matrix = found.figures.get("confusion") if found else None
    return templates.get_template("report.html").render(
        title=title,
        metadata=checkpoint.metadata,
        model=model,
        sha256=checkpoint.weights_sha256,
        best=checkpoint.best_iteration(),
        validation=next((record for record in reversed(so_far) if record.validation_loss is not None), None),
        curves=history and plots.learning_curves(history),
        times=history and plots.times(history),
        slowest=slowest,
        timeline=checkpoint.metadata.timeline and plots.timeline(checkpoint.metadata.timeline),
        layers=describe_layers(model),
        filters=_first_filters(model),
        histograms=plots.histograms(weights),
        recipe=yaml.safe_dump(checkpoint.metadata.recipe, sort_keys=False, default_flow_style=None),
        outcomes=outcomes,
        masks=masks,
        colours=masks and palette(checkpoint.metadata.inputs),
        suspects=suspects,
        copies=copies,
        seen_warning=warning,
        study=study and _study(study),
        **_charts(outcomes),
        feature_maps=outcomes and _feature_maps(model, outcomes),
        **({} if matrix is None else _of_classes(matrix, checkpoint.metadata.inputs.classes)),
    )


def _study(study: Study) -> dict[str, Any]:
    return {
        "winner": study.winner,
        "measure": trials.measure_of(study),
        "folds": study.folds,
        "rows": [(trial, trials.state_of(trial, study), trials.score_of(trial, study)) for trial in study.trials],
        "curves": any(trial.curve for trial in study.trials) and plots.trial_curves(study),
        "settings": {setting.key: plots.trial_scores(study, setting) for setting in trials.settings_tried(study)},
    }


def _charts(outcomes: Outcomes | None) -> dict[str, Any]:
    bins, quantities = (outcomes.figures.get("calibration"), outcomes.quantities) if outcomes else (None, [])
    targets = zip(*(values.T[:MAX_TARGETS_SHOWN] for values in quantities), strict=True)
    points = outcomes.figures.get("coverage") if outcomes else None
    return {
        "calibration": bins and plots.calibration(bins),
        "coverage": points and (plots.coverage(points), landmarks(points)),
        "scatters": [plots.scatter(*pair) for pair in targets],
    }


def _first_filters(model: TrainingModel) -> tuple[str, list[str]]:
    """A dense layer's weights are shown in the shape of its input."""
    first = next((node for node in model.graph.nodes if node.op.mixes_channels), None)
    if not first or not model.task.takes_images:
        return "", []
    weights = model.checkpoint.arrays_of(first.name)["weight"]
    return first.name, pictures.filters(weights if weights.ndim == 4 else weights.reshape(-1, *first.input))


def _of_classes(confusion: Confusion, classes: tuple[str, ...]) -> dict[str, Any]:
    shown = confusion.most_confused(MATRIX_CLASSES)
    rows = zip(shown, confusion.rows(shown), strict=True)
    return {
        "commonest": [(classes[i], classes[j], count) for i, j, count in confusion.commonest_mistakes(10)],
        "matrix": [(classes[i], row[shown].tolist(), max(1, int(row.sum()))) for i, row in rows],
    }


def _feature_maps(model: TrainingModel, outcomes: Outcomes) -> dict[str, list[str]]:
    """A convolution is shown after its normalisation and activation, if they follow."""
    shown, convolution_of = {}, dict[str, str]()
    for node, output in node_outputs(model, outcomes.sample.image[None]):
        if node.kind == "conv":
            convolution_of[node.name] = node.name
        elif (node.op.is_activation or node.normalised_channels) and node.sources[0] in convolution_of:
            convolution_of[node.name] = convolution_of[node.sources[0]]
        else:
            continue
        shown[convolution_of[node.name]] = output[0]
    return {name: pictures.feature_maps(output) for name, output in list(shown.items())[:MAX_LAYERS_SHOWN]}
