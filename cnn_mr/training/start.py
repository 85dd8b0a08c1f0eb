"""The model that a new run starts from."""

import logging

from cnn_mr.checkpoints.checkpoint import Checkpoint, Metadata
from cnn_mr.checkpoints.seen import seen_after
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.statistics import warn_if_edited
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.plan import Plan
from cnn_mr.models.model import Model
from cnn_mr.runtime.user_checks import fitted_layers, try_loss
from cnn_mr.runtime.user_code import Sources, digests
from cnn_mr.tasks import task_for
from cnn_mr.tasks.task import Readout, Task
from cnn_mr.training import suitability
from cnn_mr.training.defaults import recipe_for
from cnn_mr.training.recipe import Recipe, TrainingModel
from cnn_mr.training.request import Request
from cnn_mr.training.updating import update_of, with_kept_outputs

log = logging.getLogger(__name__)


def first_model(request: Request, dataset: DataSet) -> TrainingModel:
    manifest, init = dataset.manifest, request.init
    task = task_for(init.inputs_for(dataset) if init else manifest.inputs)
    recipe, name = recipe_for(request, manifest, task), request.name
    task = task_for(recipe.preprocessing.applied_to(task.inputs))
    code = request.code_for(recipe, name, init.model.metadata.code if init else {})
    try:
        recipe, users_weights = with_users_layers(recipe, task, code)
        recipe, graph = _settled(recipe, task)
    except Error as error:
        raise Error(f"{name}: {error}") from error
    update = update_of(init.model.metadata, init.origin, manifest) if init else None
    if update and not recipe.drop_classes:
        update.require_old_classes()
    task.check_labels(graph, manifest, dataset.folder)
    new_head = bool(init and init.needs_new_head(task.inputs))
    readout = init.model.readout() if init and not new_head and recipe.loss.takes_logits else Readout(recipe.loss)
    metadata = Metadata(
        network=init.origin if init else name,
        recipe=recipe.fields(),
        inputs=task.inputs,
        fingerprint=manifest.fingerprint,
        shards=len(manifest.shards),
        backend="auto",
        init=init.model.checkpoint.weights_sha256 if init else None,
        code=digests(code),
        origin=init.model.metadata.origin if init else None,
        new_head=new_head,
        choices=(*(update.choices() if update else ()), *request.choices),
        temperature=readout.temperature,
        shifts=readout.shifts,
        thresholds=readout.thresholds,
        overrides={key: value for key, value in request.overrides.items() if not key.startswith("stop")},
    )
    values = graph.initial_values(recipe.seed, only=graph.head if init else None)
    weights = graph.named(values)
    for parameter, array in users_weights.items():
        weights[parameter][...] = array
    seen = seen_after(dataset, init.model.checkpoint if init else None)
    fresh = Model(Checkpoint(metadata, weights, code=code, seen=seen), recipe, task, graph, values)
    if not init:
        return fresh
    carried = init.carried_into(fresh, name)
    return with_kept_outputs(carried, init.model, update) if update else carried


def warn_of_oversights(request: Request, model: TrainingModel, dataset: DataSet) -> None:
    cuts, stages = request.recipe.fields.get("pipeline", {}).get("cuts"), model.recipe.pipeline.stages
    if isinstance(cuts, list) and len(cuts) + 1 != stages and "pipeline.cuts" not in request.overrides:
        log.info("The cuts and micro-batches of %s are for another number of stages, and are not used.", request.name)
    warn_if_edited(dataset)
    if model.graph.weights.size < model.graph.size and not request.init:
        log.warning("Without --init, the frozen layers keep their random first weights.")


def with_users_layers(recipe: Recipe, task: Task, code: Sources) -> tuple[Recipe, dict[str, Array]]:
    """The recipe with the shapes of the user's layers, and their first weights by name."""
    layers, weights = fitted_layers(recipe.layers, task.inputs.shape, task.outputs, recipe.seed, code)
    try_loss(recipe.loss, len(task.inputs.classes), code)
    return recipe.changed(layers=layers), weights


def _settled(recipe: Recipe, task: Task) -> tuple[Recipe, Graph]:
    """With its pipeline cut, and checked."""
    graph = recipe.graph(task)
    task.check_recipe(graph, recipe.augmentation)
    plan = Plan(graph, recipe.loss, recipe.batch, steps=1)
    recipe = recipe.changed(pipeline=recipe.pipeline.resolved(plan, recipe.chosen_method.goal))
    suitability.check(recipe, graph, task)
    return recipe, graph
