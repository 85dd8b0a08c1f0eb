"""The model that a run goes on from. Only its stopping rule may change."""

import logging
from dataclasses import replace

from cnn_mr.checkpoints.run import Run
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.errors import Error
from cnn_mr.runtime.user_code import Sources, digests
from cnn_mr.training.defaults import recipe_for, stands_alone
from cnn_mr.training.recipe import Recipe, TrainingModel
from cnn_mr.training.recipe_file import BUILT_IN, model_of
from cnn_mr.training.request import Request
from cnn_mr.training.start import with_users_layers

log = logging.getLogger(__name__)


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
    if longer and metadata.stopped == "target_loss" and "stop.target_loss" not in request.overrides:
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
    old, stored = model.recipe, model.recipe.fields()
    inherited, given = stored, dict(request.recipe.fields)
    stop = given.pop("stop", {})
    if not isinstance(stop, dict) or any(value not in ("auto", stored["stop"].get(key)) for key, value in stop.items()):
        log.info("The run keeps its own stopping rule. Use --iterations or --target-loss to change it.")
    if stands_alone(request, manifest):  # Such a recipe says what its sections are even where it leaves them out.
        sections = {name for name, value in stored.items() if isinstance(value, dict)} - {"stop", "pipeline"}
        inherited = {name: value for name, value in stored.items() if name not in sections}
    overrides = {**(model.metadata.overrides if request.recipe.name else {}), **request.overrides}
    choices = model.metadata.choices if request.recipe.name in BUILT_IN else ()
    request = replace(request, recipe=request.recipe._replace(fields=given), overrides=overrides, choices=choices)
    new = recipe_for(request, manifest, model.task, inherited)
    new = new.changed(pipeline=new.pipeline.completed_by(old.pipeline))
    if (
        new.preprocessing.applied_to(model.metadata.inputs) == model.metadata.inputs
        and new.preprocessing.size != "auto"
    ):
        new = new.changed(preprocessing=old.preprocessing)  # It spells out what the run has anyway.
    if code and new.user_modules() == list(code):
        new, _ = with_users_layers(new, model.task, code)
    for name, value in new.fields().items():
        if name != "stop" and value != stored[name]:
            was = f": {stored[name]}" if isinstance(stored[name], str | int | float) else " (see its recipe.yaml)"
            raise Error(
                f"{run.folder} was started with another `{name}`{was}.\n"
                "Resume without changing it, or choose another --out."
            )
    return new
