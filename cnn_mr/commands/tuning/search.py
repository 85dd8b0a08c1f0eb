"""What `tune` tries when it is told nothing: changes to the default run, the most promising first, while they fit."""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from cnn_mr.checkpoints.study import TrialRecord
from cnn_mr.commands.tuning.options import MAX_RUNS, USUAL_BUDGET, Settings, TuneOptions
from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.errors import Error
from cnn_mr.graph.ops.layer import ALL
from cnn_mr.mapreduce.footprint import DiskUse
from cnn_mr.training import defaults, mask_defaults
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
    """Its learning rate is the usual one times the `rate`.

    If it `may_shorten`, it gets as many iterations as the budget has room for, down to half of its own.
    """

    name: str
    settings: Settings
    rate: float = 1
    may_shorten: bool = False


def searched(
    default: TrainingModel, manifest: Manifest, options: TuneOptions, first_model: Callable[[Settings], TrainingModel]
) -> tuple[list[TrialRecord], DiskUse]:
    """The trials after the default one, and the files of all. Nothing that the user has set is changed."""
    folds, bill, for_the_mean, trials = options.folds or 0, Bill(), 0.0, list[TrialRecord]()
    budget = (options.budget or USUAL_BUDGET) * bill.add(cost_of(default, manifest, folds))
    use = DiskUse().with_runs(default, 1 + folds)
    ideas = _around_training(default) if _trains_on_pictures(default) else _beyond_a_head(default)
    ideas = _for_masks(default) if manifest.inputs.kind == MASKS else ideas
    for idea in ideas if budget > bill.total else ():
        try:
            lengths = list(_spelt_out(idea, default, options, first_model))
        except Error:  # Such as a network that cannot take the size, or that cannot be downloaded.
            continue
        for settings, model in lengths:
            cost = cost_of(model, manifest, folds)
            if bill.total + bill.price(cost) + max(for_the_mean, cost.finishing) <= budget:
                number, for_the_mean = len(trials) + 2, max(for_the_mean, cost.finishing)
                trials.append(
                    TrialRecord(number=number, name=idea.name, settings=settings, multiplications=bill.add(cost))
                )
                use = use.with_runs(model, 1 + folds)
                break
    return trials[: MAX_RUNS // (1 + folds) - 1], use


def _spelt_out(
    idea: _Idea, default: TrainingModel, options: TuneOptions, first_model: Callable[[Settings], TrainingModel]
) -> Iterator[tuple[Settings, TrainingModel]]:
    """At each length that it may have, the longest first. There is none if the user has set what it changes."""
    request = Request(options.given_recipe, options.overrides)
    if not all(_is_open(key, request, options) for key in [*idea.settings, *["lr"] * (idea.rate != 1)]):
        return
    settings = {key: value for key, value in _chosen_for(default).items() if _is_open(key, request, options)}
    settings |= idea.settings | (_fraction_of(default) if "iterations" in idea.settings else {})
    model = first_model(settings)
    if _trains_on_pictures(model) and request.leaves_open("augmentation"):
        known = default if _trains_on_pictures(default) else model
        augmentation = known.recipe.augmentation.changed(per_tile=model.recipe.augmentation.per_tile)
        settings["augmentation"] = augmentation.model_dump(mode="json", exclude_defaults=True)
    if idea.rate != 1:
        rate: Any = model.recipe.fields()
        for key in model.recipe.chosen_method.learning_rate_key.split("."):
            rate = rate.get(key)
        if not rate:  # L-BFGS has none.
            return
        settings["lr"] = float(f"{rate * idea.rate:.2g}")
    yield settings, model
    stop, settings = model.recipe.stop, settings | _fraction_of(model)
    if idea.may_shorten and _is_open("iterations", request, options):
        for iterations in range(stop.limit - 1, (stop.limit - 1) // 2, -1):
            yield settings | {"iterations": iterations}, model.with_settings(stop=stop.changed(iterations=iterations))


def _fraction_of(model: TrainingModel) -> Settings:
    """A number of iterations that is given alone would mean whole epochs."""
    epochs = float(model.recipe.local_sgd.epochs)
    return {"local_sgd.epochs": epochs} if epochs % 1 else {}


def _chosen_for(default: TrainingModel) -> Settings:
    """The other trials state it, since measuring it again would be arithmetic too."""
    metadata = default.metadata
    keys = (item for choice in metadata.choices for item in choice.keys.items())
    network = {"init": metadata.network, "freeze": default.recipe.freeze or _NONE}
    return (network if metadata.init else {"recipe": metadata.network}) | {
        key: value for key, value in keys if key.startswith("preprocessing.")
    }


def _is_open(key: str, request: Request, options: TuneOptions) -> bool:
    if key in ("init", "recipe"):
        return not (options.init or options.recipe)
    if key == "lr":
        return not any("learning_rate" in repr(part) for part in (request.overrides, _own_fields(request)))
    return request.leaves_open("stop.iterations" if key == "iterations" else key)


def _own_fields(request: Request) -> object:
    return {} if request.recipe.name in BUILT_IN else request.recipe.fields


def _trains_on_pictures(model: TrainingModel) -> bool:
    return model.recipe.freeze != ALL


def _beyond_a_head(default: TrainingModel) -> Iterator[_Idea]:
    """Small pictures gain most from being enlarged further, and photographs from training more layers."""
    penalties = [
        _Idea(name, {"head_penalty": round(default.recipe.head_penalty * factor, 9)})
        for factor, name in ((10, "a simpler head"), (100, "a far simpler head"), (0.1, "a closer head"))
    ]
    larger, is_enlarged = _larger(default), max(default.metadata.inputs.shape[1:]) < _NATIVE_SIDE
    sizes = [larger, *(_Idea(f"{larger.name}, {idea.name}", larger.settings | idea.settings) for idea in penalties[:2])]
    light, everything = {"init": _other_than(default)}, {"freeze": _NONE}
    upper = {"freeze": _before_upper_layers(default)}
    yield from penalties
    yield _Idea(f"the head of {light['init']}", light)
    yield from sizes if is_enlarged else ()
    yield _Idea(f"all layers of {light['init']}", light | everything)
    yield _Idea("the upper layers", upper, may_shorten=True)
    yield _Idea(f"all layers of {light['init']}, more slowly", light | everything, rate=0.5)
    if not is_enlarged:
        yield _Idea(f"the head of {light['init']}, {larger.name}", light | larger.settings)
        yield from sizes
    yield _Idea("all layers", everything, may_shorten=True)
    for rate, name in ((0.3, "more slowly"), (3, "faster")):
        yield _Idea(f"all layers, {name}", everything, rate)
        yield _Idea(f"the upper layers, {name}", upper, rate)
    yield _Idea(f"all layers, {larger.name}", everything | larger.settings)


def _around_training(default: TrainingModel) -> Iterator[_Idea]:
    rates = [_Idea(f"{rate:g} times the learning rate", {}, rate) for rate in (0.3, 3, 0.1, 10)]
    yield from rates[:2]
    if default.metadata.init:
        yield _Idea("the head alone", {"freeze": ALL})
        yield _Idea(f"the head of {(other := _other_than(default))}", {"init": other, "freeze": ALL})
        yield _larger(default)
        yield _Idea(other, {"init": other}, may_shorten=True)
    yield _Idea("twice as long", {"iterations": 2 * default.recipe.stop.limit})
    if default.metadata.network in _FOR_PICTURES:
        others = [name for name in _FOR_PICTURES if name != default.metadata.network]
        yield from (_Idea(f"the recipe {name}", {"recipe": name}, may_shorten=True) for name in others)
    yield from rates[2:]


def _for_masks(default: TrainingModel) -> Iterator[_Idea]:
    if default.metadata.network == mask_defaults.TRUNK:
        yield _Idea(defaults.PRETRAINED, {"init": defaults.PRETRAINED}, may_shorten=True)
    yield _Idea("twice as long", {"iterations": 2 * default.recipe.stop.limit})
    yield _Idea("0.3 times the learning rate", {}, 0.3)
    yield _larger(default)
    yield _Idea("rare classes weighted", {"loss.alpha": "root"})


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
