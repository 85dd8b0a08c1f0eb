"""The model that a `train` command starts from: a new one, or a run's latest."""

import logging
from dataclasses import replace

from cnn_mr.checkpoints.checkpoint import Checkpoint, Metadata
from cnn_mr.checkpoints.run import Run
from cnn_mr.checkpoints.seen import seen_after
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.statistics import warn_if_edited
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.plan import Plan
from cnn_mr.models.model import Model
from cnn_mr.runtime.user_checks import fitted_layers, try_loss
from cnn_mr.runtime.user_code import Sources, digests
from cnn_mr.tasks import task_for
from cnn_mr.tasks.task import Task
from cnn_mr.training import suitability
from cnn_mr.training.preprocessing import Preprocessing
from cnn_mr.training.recipe import Recipe, TrainingModel
from cnn_mr.training.recipe_file import BUILT_IN, model_of
from cnn_mr.training.request import GivenRecipe, Request

log = logging.getLogger(__name__)


def first_model(request: Request, dataset: DataSet) -> TrainingModel:
    manifest, init = dataset.manifest, request.init
    task = task_for(init.inputs_for(dataset) if init else manifest.inputs)
    name, given = _given(request, task, manifest)
    recipe = request.applied_to(given.for_task(task))
    if recipe.preprocessing != Preprocessing() and not task.takes_images:
        raise Error(f"--size and `preprocessing` are for images, but {dataset.folder} holds {task.subject}.")
    task = task_for(recipe.preprocessing.applied_to(task.inputs))
    if request.stages and given.pipeline.is_cut_for_other_than(request.stages):
        log.info("The cuts and micro-batches of %s are for another number of stages, and are not used.", name)
    code = request.code_for(recipe, name, init.model.metadata.code if init else {})
    try:
        recipe, users_weights = _fitted(recipe, task, code)
        recipe, graph = _settled(recipe, task, manifest)
    except Error as error:
        raise Error(f"{name}: {error}") from error
    task.check_labels(graph, manifest, dataset.folder)
    warn_if_edited(dataset)
    if graph.weights.size < graph.size and not init:
        log.warning("Without --init, the frozen layers keep their random first weights.")
    new_head = bool(init and init.needs_new_head(task.inputs))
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
        temperature=(init.model.metadata.temperature if init and not new_head and recipe.loss.takes_logits else None)
        or 1.0,
        overrides={key: value for key, value in request.overrides.items() if not key.startswith("stop")},
    )
    values = graph.initial_values(recipe.seed)
    weights = graph.named(values)
    for own, array in users_weights.items():
        weights[own][...] = array
    seen = seen_after(dataset, init.model.checkpoint if init else None)
    fresh = Model(Checkpoint(metadata, weights, code=code, seen=seen), recipe, task, graph, values)
    return init.carried_into(fresh, name) if init else fresh


def _given(request: Request, task: Task, manifest: Manifest) -> tuple[str, Recipe]:
    """What to call the recipe, and the recipe before the options."""
    init = request.init
    given = GivenRecipe(init.origin, {}) if init and not request.recipe else request.recipe
    assert given, "a network has been named or chosen"
    return given.name, given.for_task(task).completed_by(
        lambda: init.fields(manifest, request.freeze, not request.names_optimizer) if init else {}
    )


def _fitted(recipe: Recipe, task: Task, code: Sources) -> tuple[Recipe, dict[str, Array]]:
    """The recipe with the shapes of the user's layers, and their first weights by name."""
    layers, weights = fitted_layers(recipe.layers, task.inputs.shape, task.outputs, recipe.seed, code)
    try_loss(recipe.loss, len(task.inputs.classes), code)
    return recipe.changed(layers=layers), weights


def _settled(recipe: Recipe, task: Task, manifest: Manifest) -> tuple[Recipe, Graph]:
    """With nothing left open, and checked."""
    recipe = recipe.resolved(manifest, task.inputs.shape)
    graph = recipe.graph(task)
    task.check_recipe(graph, recipe.augmentation)
    plan = Plan(graph, recipe.loss, recipe.batch, steps=1)
    recipe = recipe.changed(pipeline=recipe.pipeline.resolved(plan, recipe.chosen_method.goal))
    suitability.check(recipe, graph, task)
    return recipe, graph


def resumed(run: Run, request: Request, dataset: DataSet) -> TrainingModel:
    """The run's latest model, with the stopping rule that is now asked for. It is `stopped` if nothing is left."""
    model = model_of(run.latest())
    metadata, old = model.metadata, model.recipe.stop
    if metadata.fingerprint != dataset.manifest.fingerprint:
        raise Error(
            f"{run.folder} was trained on other data than {dataset.folder}, or on other shards of it "
            f"(fingerprint {metadata.fingerprint[:12]}, not {dataset.manifest.fingerprint[:12]}).\n"
            "Resume with the data set that it started on, or choose another --out."
        )
    if request.init and request.init.model.checkpoint.weights_sha256 != metadata.init:
        raise Error(
            f"{run.folder} did not start from {request.init.origin}.\nLeave out --init, or choose another --out."
        )
    code = request.code_for(model.recipe, run.folder, metadata.code)
    new = _same_but_for_stopping(model, request, run, dataset.manifest, code).stop

    longer = new.limit > old.limit
    if (
        longer
        and metadata.stopped == "target_loss"
        and request.stop.get("target_loss") is None
        and "stop.target_loss" not in request.overrides
    ):
        log.info("The target loss of %s has been reached, and no longer applies.", old.target_loss)
        new = new.changed(target_loss=None)
    amended = replace(model, checkpoint=replace(model.checkpoint, code=code))
    amended = amended.with_settings(stop=new).amended(stopped=None, code=digests(code))
    if longer and metadata.stopped:
        amended = amended.amended(extended_at=metadata.iteration)
    if metadata.stopped and (new == old or new.reason(amended.checkpoint)):
        why = old.explain(metadata.stopped)
        log.info("Nothing to do: %s ended at iteration %d, as %s.", run.folder, metadata.iteration, why)
        return model
    if new.limit < metadata.iteration:
        raise Error(
            f"{run.folder} is already at iteration {metadata.iteration} of {old.limit}.\nLeave out --iterations."
        )

    if metadata.history:
        log.info("Resuming after iteration %d.", metadata.iteration)
    if new.limit != old.limit:
        change = "Extending" if longer else "Shortening"
        schedule = model.recipe.chosen_method.explain_schedule(metadata.iteration, new.limit)
        log.info("%s the run from %d to %d iterations. %s", change, old.limit, new.limit, schedule)
    return amended


def _same_but_for_stopping(
    model: TrainingModel, request: Request, run: Run, manifest: Manifest, code: Sources
) -> Recipe:
    """What the command does not mention stays as the run has it."""
    base = old = model.recipe
    if request.recipe:
        given = request.recipe.for_task(model.task).completed_by(old.fields).for_task(model.task)
        if any(
            getattr(given.stop, name) not in ("auto", getattr(old.stop, name)) for name in given.stop.model_fields_set
        ):
            log.info("The run keeps its own stopping rule. Use --iterations or --target-loss to change it.")
        # A flag that started the run, such as --seed, need not be repeated.
        kept = request.keys.keys() - given.model_fields_set | {"stop"}
        base = given.changed(**{name: getattr(old, name) for name in kept})
        if request.recipe.name in BUILT_IN:  # An earlier release's gave these in pixels, whatever the image's size.
            amounts = {name: getattr(old.augmentation, name) for name in given.augmentation.percentages()}
            base = base.changed(augmentation=given.augmentation.changed(**amounts))
        base = base.changed(pipeline=given.pipeline.with_stages(request.stages).completed_by(old.pipeline))
        request = replace(request, overrides=model.metadata.overrides | dict(request.overrides))
    new = request.applied_to(base).resolved(manifest, model.graph.input)
    if (
        new.preprocessing.applied_to(model.metadata.inputs) == model.metadata.inputs
        and new.preprocessing.size != "auto"
    ):
        new = new.changed(preprocessing=old.preprocessing)  # It spells out what the run has anyway.
    if code and new.user_modules() == list(code):
        new, _ = _fitted(new, model.task, code)
    stored = old.fields()
    for name, value in new.fields().items():
        if name != "stop" and value != stored[name]:
            was = f": {stored[name]}" if isinstance(stored[name], str | int | float) else " (see its recipe.yaml)"
            raise Error(
                f"{run.folder} was started with another `{name}`{was}.\n"
                "Resume without changing it, or choose another --out."
            )
    return new
