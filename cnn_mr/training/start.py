"""The checkpoint that a `train` command starts from: a new one, or a run's latest."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cnn_mr.checkpoints.checkpoint import Checkpoint, Facts
from cnn_mr.checkpoints.run import Run
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.statistics import warn_if_edited
from cnn_mr.errors import Error
from cnn_mr.training import suitability
from cnn_mr.training.fitting import fitted
from cnn_mr.training.model import Model
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.recipe import Recipe
from cnn_mr.training.recipe_file import BUILT_IN, parse_recipe, read_recipe
from cnn_mr.training.user_code import Sources, digests, needed, read_modules

log = logging.getLogger(__name__)

DEFAULT_RECIPES = {"classes": "lenet5", "texts": "crnn", "language": "language"}


@dataclass(frozen=True)
class Request:
    """What the command line says about the recipe. None means that it says nothing."""

    recipe: str | None
    method: str | None
    iterations: int | None
    target_loss: float | None
    seed: int | None
    init: Pretrained | None = None
    code: Sources = field(default_factory=dict)
    stages: int | None = None
    truncate: float | None = None

    def applied_to(self, recipe: Recipe) -> Recipe:
        fields = recipe.fields() | _given(method=self.method, seed=self.seed, truncate=self.truncate)
        if (
            fields["truncate"]
            and fields["method"] == "full-batch"
            and "optimizer" not in recipe.full_batch.model_fields_set
        ):
            fields["full_batch"] = {"optimizer": "adam"}  # The usual one needs exact gradients.
        fields["pipeline"] = recipe.pipeline.with_stages(self.stages).model_dump()
        fields["stop"] |= _given(iterations=self.iterations, target_loss=self.target_loss)
        return parse_recipe(fields, "the options")

    def code_for(self, recipe: Recipe, origin: object, known: Mapping[str, str]) -> Sources:
        """Giving a recipe file asks for the modules that it names and that lie beside it."""
        beside = []
        if self.recipe and self.recipe not in BUILT_IN:
            named = (it for it in read_recipe(self.recipe).user_modules() if it not in self.code)
            beside = [Path(self.recipe).with_name(f"{it}.py") for it in named]
        for path in (it for it in beside if not it.exists()):
            raise Error(f"{self.recipe} names the module {path.stem}, but {path} does not exist.\nName it with --code.")
        for name in (it for it in self.code if it not in recipe.user_modules()):
            raise Error(f"--code gives {name}.py, but {origin} names no module {name}.")
        return needed({**read_modules(beside), **self.code}, recipe.user_modules(), origin, known)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def first_checkpoint(request: Request, dataset: DataSet) -> Checkpoint:
    manifest, init = dataset.manifest, request.init
    name = request.recipe or (init.origin if init else DEFAULT_RECIPES[manifest.inputs.kind])
    inputs = init.inputs_for(dataset) if init else manifest.inputs
    given = init.recipe(inputs.classes) if init and not request.recipe else read_recipe(name)
    recipe = request.applied_to(given.for_kind(inputs.kind))
    if request.stages and given.pipeline.is_cut_for_other_than(request.stages):
        log.info("The cuts and micro-batches of %s are for another number of stages, and are not used.", name)
    code = request.code_for(recipe, name, init.checkpoint.facts.code if init else {})
    recipe, custom_weights = fitted(recipe, inputs, code)
    try:
        recipe = recipe.resolved(manifest)
        network = recipe.network(inputs)
        recipe = recipe.with_pipeline(recipe.pipeline.resolved(recipe.plan(network), recipe.task))
        suitability.check(recipe, network, inputs.kind, len(manifest.shards))
    except Error as error:
        raise Error(f"{name}: {error}") from error
    warn_if_edited(dataset)
    facts = Facts(
        recipe=recipe.fields(),
        inputs=inputs,
        fingerprint=manifest.fingerprint,
        shards=len(manifest.shards),
        backend="auto",
        init=init.checkpoint.weights_sha256 if init else None,
        code=digests(code),
    )
    weights = network.named(network.initial_weights(recipe.seed), network.initial_statistics())
    fresh = Checkpoint(facts, weights | custom_weights, code=code)
    Model(fresh).require_steps_for(manifest, dataset.folder)
    return init.carried_into(fresh, name) if init else fresh


def resumed(run: Run, request: Request, dataset: DataSet) -> Checkpoint:
    """The run's latest checkpoint, with the stopping rule that is now asked for. It is `stopped` if nothing is left."""
    checkpoint = run.latest()
    facts = checkpoint.facts
    if facts.fingerprint != dataset.manifest.fingerprint:
        raise Error(
            f"{run.folder} was trained on other data than {dataset.folder}, or on other shards of it "
            f"(fingerprint {facts.fingerprint[:12]}, not {dataset.manifest.fingerprint[:12]}).\n"
            "Resume with the data set that it started on, or choose another --out."
        )
    if request.init and request.init.checkpoint.weights_sha256 != facts.init:
        raise Error(
            f"{run.folder} did not start from {request.init.origin}.\nLeave out --init, or choose another --out."
        )
    old = parse_recipe(facts.recipe, str(run.folder))
    code = request.code_for(old, run.folder, facts.code)
    new = _same_but_for_stopping(old, request, run, dataset.manifest, code)

    longer = new.stop.limit > old.stop.limit
    if longer and facts.stopped == "target_loss" and request.target_loss is None:
        log.info("The target loss of %s has been reached, and no longer applies.", old.stop.target_loss)
        new = new.model_copy(update={"stop": new.stop.model_copy(update={"target_loss": None})})
    amended = replace(checkpoint, code=code).amended(recipe=new.fields(), stopped=None, code=digests(code))
    if longer and facts.stopped:
        amended = amended.amended(extended_at=facts.iteration)
    if facts.stopped and (new.stop == old.stop or new.stop.reason(amended)):
        why = old.stop.explain(facts.stopped)
        log.info("Nothing to do: %s ended at iteration %d, as %s.", run.folder, facts.iteration, why)
        return checkpoint
    if new.stop.limit < facts.iteration:
        raise Error(
            f"{run.folder} is already at iteration {facts.iteration} of {old.stop.limit}.\nLeave out --iterations."
        )

    if facts.history:
        log.info("Resuming after iteration %d.", facts.iteration)
    if new.stop.limit != old.stop.limit:
        change = "Extending" if longer else "Shortening"
        log.info(
            "%s the run from %d to %d iterations. %s", change, old.stop.limit, new.stop.limit, _schedule(new, facts)
        )
    return amended


def _same_but_for_stopping(old: Recipe, request: Request, run: Run, manifest: Manifest, code: Sources) -> Recipe:
    """What the command does not mention stays as the run has it."""
    base = old
    if request.recipe:
        given = read_recipe(request.recipe).for_kind(manifest.inputs.kind)
        if any(
            getattr(given.stop, name) not in ("auto", getattr(old.stop, name)) for name in given.stop.model_fields_set
        ):
            log.info("The run keeps its own stopping rule. Use --iterations or --target-loss to change it.")
        # A flag that started the run, such as --seed, need not be repeated.
        kept = {"method", "seed", "truncate"} - given.model_fields_set | {"stop"}
        base = given.model_copy(update={name: getattr(old, name) for name in kept})
        if request.recipe in BUILT_IN:  # An earlier release's gave these in pixels, whatever the image's size.
            amounts = {name: getattr(old.augmentation, name) for name in given.augmentation.percentages()}
            base = base.model_copy(update={"augmentation": given.augmentation.model_copy(update=amounts)})
        base = base.with_pipeline(given.pipeline.with_stages(request.stages).completed_by(old.pipeline))
    new = request.applied_to(base).resolved(manifest)
    if new.user_modules() == list(code):
        new, _ = fitted(new, manifest.inputs, code)
    for name in Recipe.model_fields:
        if name != "stop" and getattr(old, name) != getattr(new, name):
            raise Error(
                f"{run.folder} was started with another `{name}` (see its recipe.yaml).\n"
                "Resume without changing it, or choose another --out."
            )
    return new


def _schedule(recipe: Recipe, facts: Facts) -> str:
    method, limit = recipe.local_sgd, recipe.stop.limit
    if recipe.method == "full-batch" or not method.decay:
        return "The schedule has no decay, so the optimiser goes on from its stored state."
    factor = method.rate_factor(np.array([facts.iteration / limit]))[0]
    return (
        f"The schedule is laid over the new length: the rate goes on at {factor:.0%} of its full value, "
        f"and falls to zero over the last {method.decay:.0%} of the {limit} iterations."
    )
