"""Changes how an ONNX file is taken to want its pictures, as `--preprocessing` or a measurement says."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from cnn_mr.checkpoints.checkpoint import Expectation, Metadata, Order
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.errors import Error
from cnn_mr.models.importing.conventions import CONVENTIONS, Convention, normalised, reordered
from cnn_mr.training.preprocessing import Preprocessing
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import read_yaml

log = logging.getLogger(__name__)

# The values of `--preprocessing`, or in Python a dict of its keys.
Told = Sequence[str] | Mapping[str, Any]

_KEYS = "mean", "deviation", "order", "crop", "filter"
_CHOICES = f"{', '.join(CONVENTIONS)}, or KEY=VALUE for {', '.join(_KEYS)}"


class _Stated(Preprocessing):
    order: Order | None = None


def expectation_of(model: TrainingModel) -> Expectation | None:
    """None unless the model is an ONNX file that does not say. A run that started from one has its own settings."""
    origin = model.metadata.origin
    return origin.expectation if origin and not model.metadata.fingerprint else None


def with_convention(model: TrainingModel, convention: Convention, /, **changes: Any) -> TrainingModel | None:
    """`changes` are to its expectation. None if its first layer cannot take the channels in the other order."""
    before, origin = expectation_of(model), model.metadata.origin
    assert before
    assert origin
    after = before.changed(order=convention.order if len(before.weight) == 3 else "rgb", **changes)
    if after.order != before.order:
        if not (weights := reordered(model.metadata.recipe["layers"], model.checkpoint.weights, [2, 1, 0])):
            return None
        model = model.with_values(model.graph.flat(weights))
    inputs = normalised(model.metadata.inputs, convention, after)
    return model.with_inputs(inputs).amended(origin=origin.changed(expectation=after))


def as_told(model: TrainingModel, settings: Told, shown: object) -> TrainingModel:
    if not settings:
        return model
    if not (before := expectation_of(model)):
        raise Error(f"--preprocessing is for other programs' ONNX files, but {shown} knows its own.\nLeave it out.")
    name, stated = _parsed(settings)
    if given := {key: value for key, value in stated if key in Resizing.model_fields and value != "auto"}:
        inputs, given = model.metadata.inputs, given | ({"is_assumed": False} if "crop" in given else {})
        model = model.with_inputs(inputs.changed(resizing=(inputs.resizing or Resizing()).changed(**given)))
    figures = {key: value for key, value in stated if key in ("mean", "deviation") and value != "auto"}
    if not (name or figures or stated.order):
        return model
    for key, values in figures.items():
        if len(values) not in (1, len(before.weight)):
            raise Error(
                f"--preprocessing {key} has {len(values)} numbers, but {shown} has {len(before.weight)} channels."
            )
    convention = CONVENTIONS[name or ("unit" if figures else before.convention)]
    scaled: dict[str, Any] = {key: tuple(255 * value for value in values) for key, values in figures.items()}
    convention = convention._replace(
        order=stated.order or (convention.order if name or figures else before.order), **scaled
    )
    name = (
        " ".join([name or "", *(f"{key}={list(values)}" for key, values in figures.items())]).strip()
        or before.convention
    )
    if told := with_convention(model, convention, convention=name, basis="option", reason="the user said so"):
        return told
    raise Error(f"{shown} does not begin with a plain convolution, so the order of its channels cannot be changed.")


def with_recipes_own(model: TrainingModel, recipe: Mapping[str, Any]) -> TrainingModel:
    """Nothing is left to assume if the keys that the user has given a recipe set the normalisation."""
    origin, expectation, section = model.metadata.origin, expectation_of(model), recipe.get("preprocessing")
    keys = [key for key in ("mean", "deviation") if isinstance(section, Mapping) and section.get(key, "auto") != "auto"]
    if not (origin and expectation and keys):
        return model
    expectation = expectation.changed(basis="option", reason=f"the recipe then sets the {' and '.join(keys)}")
    return model.amended(origin=origin.changed(expectation=expectation))


def as_in_run(model: TrainingModel, begun: Metadata, run: object) -> TrainingModel:
    """With the weights that a run began with, which depend on the order of the channels that it chose."""
    now, then = expectation_of(model), begun.origin and begun.origin.expectation
    if not (now and then):
        return model
    if now.basis == "option" and (now.convention, now.order) != (then.convention, then.order):
        raise Error(f"{run} was started with another --preprocessing.\nResume without it, or choose another --out.")
    return with_convention(model, CONVENTIONS["raw"]._replace(order=then.order)) or model


def _parsed(settings: Told) -> tuple[str | None, _Stated]:
    """The convention that they name, and their keys."""
    names, keys = [], dict(settings) if isinstance(settings, Mapping) else {}
    for setting in () if isinstance(settings, Mapping) else settings:
        key, equals, value = map(str.strip, setting.partition("="))
        if equals:
            keys[key] = read_yaml(value, f"the value of --preprocessing {key}")
        else:
            names.append(key)
    if unknown := [*(name for name in names if name not in CONVENTIONS), *(key for key in keys if key not in _KEYS)]:
        raise Error(f"--preprocessing has no `{unknown[0]}`.\nIt takes {_CHOICES}.")
    if len(set(names)) > 1:
        raise Error(f"--preprocessing names both {names[0]} and {names[1]}.\nChoose one.")
    try:
        return next(iter(names), None), _Stated(**keys)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise Error(f"--preprocessing {problem['loc'][0]} {cause}.") from error


def announce(model: TrainingModel, shown: object) -> None:
    """Says what an ONNX file is given. A user who has said how it is scaled may still not know of a crop."""
    if not (expectation := expectation_of(model)):
        return
    if expectation.basis == "option":
        if _crop_of(model):
            log.info("%s", shaping(model))
        return
    convention = CONVENTIONS[expectation.convention]
    order = "" if expectation.order == convention.order else " in BGR order"
    given = f"{convention.meaning}{order}, since {expectation.reason}"
    if expectation.basis == "assumption":
        advice = f"If not, pass --preprocessing with {_CHOICES}."
        log.warning("Assuming that %s takes %s. %s %s", shown, given, advice, shaping(model))
    else:
        log.info("%s is given %s. --preprocessing changes that. %s", shown, given, shaping(model))


def shaping(model: TrainingModel) -> str:
    """A sentence on how pictures are brought to its size."""
    if not (crop := _crop_of(model)):
        return "Pictures are stretched to its size."
    cut = "to its shape" if crop == 1 else f"to their central {100 * crop:g}%"
    which = "Pictures of other sizes" if (model.metadata.inputs.resizing or Resizing()).is_assumed else "Pictures"
    return f"{which} are cropped {cut}, unless you pass --preprocessing crop=null."


def _crop_of(model: TrainingModel) -> float | None:
    resizing = model.metadata.inputs.resizing
    return resizing.crop if resizing else None
