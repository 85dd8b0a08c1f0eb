"""Whether the default network's head is enough. If not, all layers train, of that network or a lighter one."""

import logging
import math
import time
from dataclasses import replace
from datetime import timedelta

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.checkpoints.run import Run
from cnn_mr.commands.choosing.augmentation import with_augmentation
from cnn_mr.commands.choosing.bench import Bench, Candidate
from cnn_mr.commands.choosing.network import HEAD_ALONE, pretrained
from cnn_mr.datasets.labels import VALUES
from cnn_mr.datasets.views import View
from cnn_mr.mapreduce.jobs.features import to_iterate_on
from cnn_mr.mapreduce.jobs.judging import HeadVerdict, judge_heads
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.training import defaults, head
from cnn_mr.training.random_features import random_features
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

# A head fails below this skill, where 0 is guessing and 1 is no mistake. No pretraining has taught it quantities.
_ENOUGH, _ENOUGH_FOR_QUANTITIES, _NEARLY_PERFECT = 0.8, 0.95, 0.98
# With so many small pictures a new network would do well, so the head must do better.
_MANY, _ENOUGH_FOR_MANY = 10_000, 0.9
# How much less skill the light network's head may have, and from how many training pictures any of this is decided.
_LIGHT_MARGIN, _LEAST_SAMPLES = 0.05, 40
# A backward pass is twice the work of a forward one.
_PASSES_AN_EPOCH = 3


def with_layers(candidate: Candidate, bench: Bench, run: Run) -> Candidate:
    """The features are stored in the run, which goes on to use them."""
    request, model = candidate
    if HEAD_ALONE not in request.choices or not head.to_fit(model) or model.recipe.method == "full-batch":
        return candidate
    if bench.samples < _LEAST_SAMPLES:
        return bench.choosing(candidate, HEAD_ALONE.changed(reason="there are too few pictures to train more"))
    model, started = model.amended(backend=bench.backend), time.monotonic()
    features = to_iterate_on(bench.runner, bench.dataset, run, model)
    [verdict] = judge_heads(bench.runner, [Trial(model, features)], bench.dataset)
    seconds = time.monotonic() - started
    if not (failure := _failure(verdict, model, bench)):
        return bench.choosing(candidate, HEAD_ALONE.changed(reason=f"it reaches {verdict.figure}"))

    log.info("The head alone is not enough. Trying %s, which is lighter.", defaults.LIGHT)
    init = pretrained(defaults.LIGHT, bench.locate, "To keep the head alone, pass --freeze all.")
    assert request.init
    light = replace(request, chosen=init.origin, init=replace(init, leading=request.init.leading))
    light_model = bench.candidate(light).model.amended(backend=bench.backend)
    started = time.monotonic()
    [other] = judge_heads(bench.runner, [Trial(light_model, bench.dataset)], bench.dataset)
    if other.skill >= verdict.skill - _LIGHT_MARGIN:
        reason = f"its head ({other.figure}) does as well as that of {request.chosen}, which is heavier"
        request = light.choosing(Choice(subject="Network", choice=init.origin, reason=reason))
        seconds = time.monotonic() - started
    all_layers = HEAD_ALONE.changed(choice="all", reason=failure, keys={"freeze": None})
    candidate = with_augmentation(bench.candidate(request.choosing(all_layers)), bench)
    recipe = candidate.model.recipe
    epochs = recipe.stop.limit * int(recipe.local_sgd.epochs)
    estimate = timedelta(seconds=round(_PASSES_AN_EPOCH * epochs * seconds))
    log.info("At the speed of that pass, training all layers will take roughly %s.", estimate)
    reason = (
        f"{failure}. That costs as much as {_PASSES_AN_EPOCH * epochs} passes over the pictures, where a head takes one"
    )
    return bench.choosing(candidate, all_layers.changed(reason=reason))


def _failure(verdict: HeadVerdict, model: TrainingModel, bench: Bench) -> str | None:
    """Why the head is not enough."""
    if not verdict.worth or verdict.skill >= _NEARLY_PERFECT:
        return None
    inputs = bench.dataset.manifest.inputs
    enough = _ENOUGH_FOR_MANY if bench.samples >= _MANY and not inputs.is_large else _ENOUGH
    doubt = math.sqrt(min(1 - verdict.skill, 1) / verdict.worth)
    reason = f"the head alone reaches only {verdict.figure}"
    if verdict.skill + doubt < (_ENOUGH_FOR_QUANTITIES if inputs.kind == VALUES else enough):
        return reason
    if inputs.kind == VALUES:
        return None
    [kept], _ = bench.kept(random_features(model), [View("flip")], bench.enough_for_each_class(192, each=12))
    if kept and kept.worst < 0:
        return f"{reason}, and labels change in a mirror, which the network was pretrained to ignore"
    return None
