"""What `tune` tries when it is told nothing: changes to the default run, the most promising first, while they fit."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from cnn_mr.checkpoints.study import TrialRecord
from cnn_mr.commands.tuning.options import MAX_RUNS, USUAL_BUDGET, Settings, TuneOptions
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.errors import Error
from cnn_mr.graph.ops.layer import ALL
from cnn_mr.training import defaults
from cnn_mr.training.cost import Bill, cost_of
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import BUILT_IN
from cnn_mr.training.request import Request

# The size that most networks are pretrained at, and how much larger a larger input is.
_NATIVE_SIDE, _LARGER, _STRIDE = 224, 9 / 7, 32
# The upper layers are those that do this share of the arithmetic.
_UPPER_SHARE = 1 / 3
_FOR_PICTURES = ("lenet5", "plates", "vgg-small", "resnet")
_NONE = "none"


class _Idea(NamedTuple):
    """If it `may_shorten`, it gets as many iterations as the budget has room for, down to half of its own."""

    name: str
    settings: Settings
    may_shorten: bool = False


def searched(
    default: TrainingModel, manifest: Manifest, options: TuneOptions, first_model: Callable[[Settings], TrainingModel]
) -> list[TrialRecord]:
    """The trials after the default one. Nothing that the user has set is changed."""
    folds, bill = options.folds or 0, Bill()
    budget = (options.budget or USUAL_BUDGET) * bill.add(cost_of(default, manifest, folds))
    request, trials = Request(options.given_recipe, options.overrides), list[TrialRecord]()
    # What was measured for the default is stated for the others, since measuring is arithmetic too.
    measured = {key: value for choice in default.metadata.choices for key, value in choice.keys.items()}
    base = {key: value for key, value in measured.items() if key.startswith("preprocessing.")}
    if default.metadata.init:
        base |= {"init": default.metadata.network, "freeze": default.recipe.freeze or _NONE}
    elif not options.recipe:
        base["recipe"] = default.metadata.network
    for_the_mean = 0.0
    for name, changes, may_shorten in _ideas(default) if budget > bill.total else ():
        stated = [key for key in base | changes if not _is_open(key, request, options)]
        if any(changes[key] != base.get(key) for key in stated if key in changes):
            continue
        settings = {key: value for key, value in (base | changes).items() if key not in stated}
        with suppress(Error):  # Such as a network that cannot take the size, or that cannot be downloaded.
            model = first_model(settings)
            if _trains_on_pictures(model) and request.leaves_open("augmentation"):
                known = default if _trains_on_pictures(default) else model
                settings["augmentation"] = known.recipe.augmentation.model_dump(mode="json", exclude_defaults=True)
            limit, may_shorten = model.recipe.stop.limit, may_shorten and request.leaves_open("stop.iterations")
            for iterations in range(limit, (limit - 1) // 2 if may_shorten else limit - 1, -1):
                cost = cost_of(
                    model.with_settings(stop=model.recipe.stop.changed(iterations=iterations)), manifest, folds
                )
                if bill.total + bill.price(cost) + max(for_the_mean, cost.finishing) <= budget:
                    settings |= {"iterations": iterations} if iterations < limit else {}
                    number, for_the_mean = len(trials) + 2, max(for_the_mean, cost.finishing)
                    trials.append(
                        TrialRecord(number=number, name=name, settings=settings, multiplications=bill.add(cost))
                    )
                    break
    return trials[: MAX_RUNS // (1 + folds) - 1]


def _is_open(key: str, request: Request, options: TuneOptions) -> bool:
    if key in ("init", "recipe"):
        return not (options.init or (options.recipe and (key == "recipe" or request.has_layers)))
    if key == "lr":
        return not any("learning_rate" in repr(part) for part in (request.overrides, _own_fields(request)))
    return request.leaves_open("stop.iterations" if key == "iterations" else key)


def _own_fields(request: Request) -> object:
    return {} if request.recipe.name in BUILT_IN else request.recipe.fields


def _trains_on_pictures(model: TrainingModel) -> bool:
    return model.recipe.freeze != ALL


def _ideas(default: TrainingModel) -> Iterator[_Idea]:
    if not _trains_on_pictures(default):
        return _beyond_a_head(default)
    return _around_training(default)


def _beyond_a_head(default: TrainingModel) -> Iterator[_Idea]:
    """Small pictures gain most from being enlarged further, and photographs from training more layers."""
    for factor, name in ((10, "a simpler head"), (0.1, "a closer head")):
        yield _Idea(name, {"head_penalty": round(default.recipe.head_penalty * factor, 9)})
    light: Settings = {"init": defaults.LIGHT} if default.metadata.network != defaults.LIGHT else {}
    if light:
        yield _Idea("a light network's head", light)
    is_enlarged = max(default.metadata.inputs.shape[1:]) < _NATIVE_SIDE
    if is_enlarged:
        yield _larger(default)
    if light:
        yield _Idea("a light network, all layers", light | {"freeze": _NONE})
    yield _Idea("the upper layers", upper := {"freeze": _before_upper_layers(default)}, may_shorten=True)
    if light:
        yield _Idea("a light network, all layers, faster", light | {"freeze": _NONE, "lr": 1e-3})
    if not is_enlarged:
        if light:
            yield _Idea("a light network's head, larger", light | _larger(default).settings)
        yield _larger(default)
    yield _Idea("all layers", {"freeze": _NONE}, may_shorten=True)
    for rate, name in ((1e-4, "slower"), (1e-3, "faster")):
        yield _Idea(f"all layers, {name}", {"freeze": _NONE, "lr": rate})
        yield _Idea(f"the upper layers, {name}", upper | {"lr": rate})
    yield _Idea("all layers, larger", {"freeze": _NONE} | _larger(default).settings)


def _around_training(default: TrainingModel) -> Iterator[_Idea]:
    rate: Any = default.recipe.fields()
    for key in default.recipe.chosen_method.learning_rate_key.split("."):
        rate = rate.get(key)
    rates = [
        _Idea(f"{factor:g} times the learning rate", {"lr": float(f"{rate * factor:.2g}")})
        for factor in ((0.3, 3, 0.1, 10) if rate else ())
    ]
    yield from rates[:2]
    if default.metadata.init:
        yield _Idea("the head alone", {"freeze": ALL})
        yield _Idea("another network's head", {"init": _other_than(default), "freeze": ALL})
        yield _larger(default)
        yield _Idea("another network", {"init": _other_than(default)}, may_shorten=True)
    yield _Idea("twice as long", {"iterations": 2 * default.recipe.stop.limit})
    if default.metadata.network in _FOR_PICTURES:
        others = [name for name in _FOR_PICTURES if name != default.metadata.network]
        yield from (_Idea(f"the recipe {name}", {"recipe": name}, may_shorten=True) for name in others)
    yield from rates[2:]


def _other_than(model: TrainingModel) -> str:
    return defaults.LIGHT if model.metadata.network == defaults.PRETRAINED else defaults.PRETRAINED


def _larger(model: TrainingModel) -> _Idea:
    sides = model.metadata.inputs.shape[1:]
    is_enlarged = model.recipe.freeze == ALL and max(sides) < _NATIVE_SIDE
    factor = _NATIVE_SIDE / max(sides) if is_enlarged else _LARGER
    size = [_STRIDE * math.ceil(side * factor / _STRIDE - 0.01) for side in sides]
    return _Idea("{}×{} pixels".format(*size), {"preprocessing.size": size})


def _before_upper_layers(model: TrainingModel) -> str:
    nodes = model.graph.nodes
    after = list(accumulate(node.multiplications for node in reversed(nodes)))[::-1]
    return nodes[min(model.graph.cuts(), key=lambda cut: abs(after[cut] - _UPPER_SHARE * after[0])) - 1].name
