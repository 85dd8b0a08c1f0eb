"""How the data set, the starting model and measured choices decide a recipe. Figures were chosen on validation data."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.manifest import Inputs, Manifest
from cnn_mr.errors import Error
from cnn_mr.graph.ops.layer import ALL
from cnn_mr.tasks import task_for
from cnn_mr.tasks.task import Task
from cnn_mr.training import mask_defaults
from cnn_mr.training.methods.local_sgd import LocalSgdSettings
from cnn_mr.training.overrides import merged, overridden
from cnn_mr.training.preprocessing import Preprocessing
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.recipe import Recipe
from cnn_mr.training.recipe_file import BUILT_IN, parse_recipe, read_fields
from cnn_mr.training.request import Request

Fields = dict[str, Any]

PRETRAINED = "timm/convnext_tiny.fb_in22k_ft_in1k"
# For labels of which that network's features know no more than this one's do. It is a tenth of the work.
LIGHT = "timm/mobilenetv3_large_100.ra_in1k"
# The side to which small colour pictures are enlarged for a pretrained network, and the least side that is worth it.
ENLARGED_SIDE, LEAST_TO_ENLARGE = 128, 24
# For large pictures whose labels follow their brightness, which needs no detail.
FOR_BRIGHTNESS, FOR_BRIGHTNESS_SIDE = "vgg-small", 32


class _FromScratch(NamedTuple):
    """What `auto` means for up to this many `shards`.

    The more replicas, the less noise in their mean, which momentum makes use of, and the fewer steps each takes.
    """

    shards: float
    outer_momentum: float
    epochs: int
    warm_start: int


class _FineTuning(NamedTuple):
    """For up to this many `shards`. A high `beta1` would carry a replica's first gradient too far in its few steps.

    `parts` is the number of iterations in an epoch.
    """

    shards: float
    learning_rate: float
    outer_momentum: float
    decay: float = 1.0
    beta1: float = 0.0
    warm_up: int = 0
    batch: int = 16
    parts: int = 1
    carry_squares: bool = False


_FROM_SCRATCH = [
    _FromScratch(1, outer_momentum=0.0, epochs=1, warm_start=0),
    _FromScratch(2, outer_momentum=0.3, epochs=1, warm_start=500),
    _FromScratch(4, outer_momentum=0.5, epochs=1, warm_start=500),
    _FromScratch(8, outer_momentum=0.6, epochs=1, warm_start=2000),
    _FromScratch(16, outer_momentum=0.7, epochs=2, warm_start=2000),
    _FromScratch(math.inf, outer_momentum=0.8, epochs=2, warm_start=2000),
]
_FINE_TUNING = [
    _FineTuning(1, learning_rate=3e-4, outer_momentum=0.0),
    _FineTuning(4, learning_rate=4e-4, outer_momentum=0.4),
    _FineTuning(16, learning_rate=1e-3, outer_momentum=0.7, beta1=0.6, warm_up=8),
    _FineTuning(math.inf, learning_rate=4e-4, outer_momentum=0.8, decay=0.3),
]
# Shards of under SMALL_SHARD samples lack steps. Smaller batches give more, and frequent averaging allows longer ones.
_FINE_TUNING_ON_SMALL_SHARDS = [
    *_FINE_TUNING[:2],
    _FineTuning(16, learning_rate=5e-4, outer_momentum=0.75, warm_up=8, batch=8, parts=4, carry_squares=True),
    _FineTuning(math.inf, 1e-3, outer_momentum=0.8, decay=0.6, warm_up=9, batch=6, parts=5, carry_squares=True),
]
SMALL_SHARD = 600
# A few hundred images would otherwise get only a few dozen steps in a whole run.
LEAST_STEPS, MOST_EPOCHS = 100, 10
FINE_TUNING_SAMPLES, FINE_TUNING_EPOCHS, FINE_TUNING_ITERATIONS = 600, 3, 4
# Networks are pretrained on classes, and must change more to do anything else.
OTHER_TASKS_FACTOR, MOST_LEARNING_RATE = 2.5, 1e-3
COMPRESSED_FACTOR = 0.25


def default_network(manifest: Manifest, size: tuple[int, int] | None) -> tuple[str, Inputs]:
    """A built-in recipe or a pretrained model, and the inputs that it was chosen for. `size` is the user's."""
    inputs = manifest.inputs
    if size and not (manifest.holds == "photographs" and inputs.is_large):  # A source would be stretched to it.
        inputs = inputs.changed(shape=inputs.shape._replace(height=size[0], width=size[1]))
    channels, side = inputs.shape.channels, min(inputs.shape[1:])
    if not task_for(inputs).takes_photographs:
        return {"texts": "crnn", "language": "language"}[inputs.kind], inputs
    if inputs.is_large:
        return PRETRAINED, inputs
    if inputs.kind == "classes" and channels == 3 and side >= 32:
        return "resnet", inputs
    return "vgg-small" if side >= 24 else "plates" if side >= 4 else "mlp", inputs


def recipe_for(request: Request, manifest: Manifest, task: Task, inherited: Fields | None = None) -> Recipe:
    """The options over the given recipe over the defaults, or over what is `inherited` from a run that is resumed.

    No `auto` or percentage is left in it, so that a later release's defaults cannot change a run.
    """
    base = _network_keys(request, manifest, task) if inherited is None else inherited
    fields = {"loss": task.default_loss.fields()} | merged(base, request.recipe.fields)
    if isinstance(given := request.recipe.fields.get("augmentation"), Mapping):
        # It stands for all of that, except the length of an epoch.
        fields["augmentation"] = {"per_tile": base.get("augmentation", {}).get("per_tile", 1), **given}
    if request.recipe.name in BUILT_IN and not task.augments_by_default:
        fields["augmentation"] = {}
    fields = overridden(fields, request.chosen_keys)
    keys = fields | dict(request.overrides)
    if keys.get("method") == "full-batch" and (keys.get("codec", "float32") != "float32" or keys.get("truncate")):
        fields = merged({"full_batch": {"optimizer": "adam"}}, fields)  # L-BFGS needs exact gradients.

    recipe = parse_recipe(fields, request.name)
    if isinstance(stages := request.overrides.get("pipeline.stages"), int):
        recipe = recipe.changed(pipeline=recipe.pipeline.with_stages(stages))
    recipe = parse_recipe(overridden(recipe.fields(), request.overrides), "the options")
    if recipe.preprocessing != Preprocessing() and not task.takes_images:
        raise Error(f"--size and `preprocessing` are for images, but the data set holds {task.subject}.")
    return _resolved(_with_learning_rate(recipe), manifest, recipe.preprocessing.applied_to(task.inputs))


def for_compressed(settings: LocalSgdSettings) -> LocalSgdSettings:
    """Its weights are nearly right, so the learning rate starts low, and falls from the start."""
    inner = settings.inner.changed(learning_rate=settings.inner.learning_rate * COMPRESSED_FACTOR)
    return settings.changed(inner=inner, warm_start=0, decay=1.0)


def stands_alone(request: Request, manifest: Manifest) -> bool:
    """A recipe that has its own layers takes no defaults from the data, unless it is for masks."""
    return request.has_layers and manifest.inputs.kind != MASKS


def _network_keys(request: Request, manifest: Manifest, task: Task) -> Fields:
    if stands_alone(request, manifest):
        return {}
    init = request.init
    if manifest.inputs.kind == MASKS:
        network = init.network_for(manifest.inputs.classes) if init and not request.has_layers else {}
        return mask_defaults.for_masks(manifest, init.model.graph if init else None) | network
    if not init:
        return read_fields(request.chosen) | ({} if task.augments_by_default else {"augmentation": {}})
    freeze = request.stated.get("freeze", request.chosen_keys.get("freeze"))
    fields = init.network_for(manifest.inputs.classes) | {"freeze": freeze}
    if init.model.metadata.origin:
        fields |= _for_fine_tuning(manifest, freeze == ALL, request.stated)
        if init.model.metadata.history and manifest.inputs.kind == "classes":  # An update pulls towards its old head.
            fields["head_penalty"] = 1.0
    else:
        fields |= _from_its_run(init, manifest.inputs)
    if init.model.metadata.origin or manifest.inputs.kind != init.model.metadata.inputs.kind:
        fields["loss"] = task.default_loss.fields()
        if not task.augments_by_default:
            fields["augmentation"] = {}
    if freeze == ALL:  # So that the features can be computed once.
        fields["augmentation"] = {}
    return fields


def _for_fine_tuning(manifest: Manifest, head_alone: bool, stated: Fields) -> Fields:
    """For a network that was pretrained elsewhere."""
    shards, samples, kind = len(manifest.shards), manifest.samples("train"), manifest.inputs.kind
    by_steps = not head_alone and stated.get("method") != "full-batch"
    rows = _FINE_TUNING_ON_SMALL_SHARDS if by_steps and samples < SMALL_SHARD * shards else _FINE_TUNING
    row = next(row for row in rows if shards <= row.shards)
    epochs: float = 1 if head_alone else min(max(1, FINE_TUNING_SAMPLES // samples), FINE_TUNING_EPOCHS)
    iterations = 1 if head_alone else FINE_TUNING_ITERATIONS
    if isinstance(fraction := _stated(stated, "local_sgd", "epochs"), float) and 0.001 <= fraction < 1:
        iterations = _iterations_for(iterations, fraction)
    # Whoever counts the iterations gets whole epochs, so that the run's length does not depend on the shards.
    elif row.parts > 1 and not (fraction or _stated(stated, "stop", "iterations")):
        epochs, iterations = epochs / row.parts, iterations * row.parts
    local_sgd: Fields = {
        "epochs": epochs,
        "warm_start": 0,
        "decay": row.decay,
        "outer": {"momentum": row.outer_momentum},
        "scale_short_batches": "auto" if head_alone else True,
    }
    if not _names_optimizer(stated):
        factor = 1 if kind == "classes" else OTHER_TASKS_FACTOR
        learning_rate = round(min(row.learning_rate * factor, MOST_LEARNING_RATE), 9)
        inner = {"type": "adamw", "learning_rate": learning_rate, "beta1": row.beta1, "weight_decay": 0.05}
        local_sgd |= {"inner": inner, "first_layer": 0.05, "warm_up": row.warm_up, "carry_squares": row.carry_squares}
    return {
        "statistics": "frozen",
        # A head that fits its labels closely has large weights, which magnify each step of the layers before it.
        # It also leaves those layers little error to learn from.
        "head_penalty": 100.0 if kind in ("classes", "multi-label") and not head_alone else 1.0,
        "batch": row.batch,
        "augmentation": {"resized_crop": 0.5, "flip": True},
        "local_sgd": local_sgd,
        "stop": {"iterations": iterations},
    }


def _from_its_run(init: Pretrained, inputs: Inputs) -> Fields:
    """For a network that was trained here. What followed from its data or its shards goes back to the default."""
    stored = init.model.recipe.fields()
    fields = {name: stored[name] for name in ("statistics", "batch", "augmentation")}
    kept = "inner", "decay", "base_batch", "warm_up", "first_layer", "clip", "carry_squares"
    fields["local_sgd"] = {name: stored["local_sgd"][name] for name in kept}
    if not init.needs_new_head(inputs):  # Its weights are warm already, and stay to fall back on.
        fields["local_sgd"]["warm_start"] = 0
    if init.model.recipe.full_batch != Recipe.model_fields["full_batch"].default:
        fields["full_batch"] = stored["full_batch"]
    return fields


def _stated(stated: Fields, section: str, name: str) -> object:
    """What the user has given for a key, which has yet to be validated."""
    return keys.get(name) if isinstance(keys := stated.get(section), Mapping) else None


def _names_optimizer(stated: Fields) -> bool:
    inner = _stated(stated, "local_sgd", "inner")
    return isinstance(inner, str) or (isinstance(inner, Mapping) and "type" in inner)


def _with_learning_rate(recipe: Recipe) -> Recipe:
    if recipe.learning_rate is None:
        return recipe
    moved = {recipe.chosen_method.learning_rate_key: recipe.learning_rate, "learning_rate": None}
    try:
        return parse_recipe(overridden(recipe.fields(), moved), "")
    except Error as error:
        raise Error(
            f"{recipe.chosen_method.optimizer().type} has no learning rate for --lr to set.\n"
            "Choose another optimiser, as in --set full_batch.optimizer=adam."
        ) from error


def _resolved(recipe: Recipe, manifest: Manifest, inputs: Inputs) -> Recipe:
    shards = len(manifest.shards)
    row = next(row for row in _FROM_SCRATCH if shards <= row.shards)
    steps = math.ceil(manifest.samples("train") * recipe.augmentation.per_tile / shards / recipe.batch)
    epochs = max(row.epochs, min(MOST_EPOCHS, math.ceil(LEAST_STEPS / steps)))
    local_sgd = recipe.local_sgd.filled_in(epochs=epochs, warm_start=row.warm_start)
    # A fraction of an epoch ends in a short batch in every iteration.
    local_sgd = local_sgd.filled_in(scale_short_batches=float(local_sgd.epochs) % 1 != 0)
    ten = _iterations_for(10, float(local_sgd.epochs))
    iterations, patience = (200, 30) if recipe.method == "full-batch" else (ten, ten)
    pyramid = next((layer for layer in recipe.layers if layer.type == "pyramid"), None)
    return recipe.changed(
        # A pyramid is as new as the layer after it.
        freeze=pyramid.sources[-1] if recipe.freeze == ALL and pyramid and pyramid.sources else recipe.freeze,
        local_sgd=local_sgd.changed(outer=local_sgd.outer.filled_in(momentum=row.outer_momentum)),
        stop=recipe.stop.filled_in(iterations=iterations, patience=patience),
        loss=recipe.loss.resolved(dict(zip(manifest.inputs.classes, manifest.class_counts["train"], strict=True))),
        augmentation=recipe.augmentation.resolved(inputs.shape),
    )


def _iterations_for(count: int, epochs: float) -> int:
    """That `count`, or if an iteration is less than an epoch, enough iterations for that count of epochs."""
    return round(count / min(1, epochs))
