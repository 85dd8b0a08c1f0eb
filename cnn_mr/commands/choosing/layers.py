"""Whether the default network's head is enough. If not, all layers train, of that network or a lighter one."""

import logging
import math
import time
from dataclasses import replace
from datetime import timedelta

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.commands.choosing.augmentation import with_augmentation
from cnn_mr.commands.choosing.bench import Bench, Candidate
from cnn_mr.commands.choosing.network import HEAD_ALONE, pretrained
from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.views import View
from cnn_mr.mapreduce.jobs.judging import HeadVerdict
from cnn_mr.training import defaults, head
from cnn_mr.training.random_features import random_features
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.request import Request

log = logging.getLogger(__name__)

# A head fails below this skill, where 0 is guessing and 1 is no mistake. No pretraining has taught it quantities.
_ENOUGH, _ENOUGH_FOR_QUANTITIES, _NEARLY_PERFECT = 0.8, 0.95, 0.98
# With so many small pictures a new network would do well, so the head must do better.
_MANY, _ENOUGH_FOR_MANY = 10_000, 0.9
# If random filters reach this R², labels are a matter of edges and colours, and the head must be nearly perfect.
_SIMPLE = 0.5
# How much less skill the light network's head may have, and from how many training pictures any of this is decided.
_LIGHT_MARGIN, _LEAST_SAMPLES = 0.05, 40
# Below this skill the heavy network knows too little of the labels to be worth its work.
_NEAR_CHANCE = 0.35
# A backward pass is twice the work of a forward one.
_PASSES_AN_EPOCH = 3


def with_layers(candidate: Candidate, bench: Bench) -> Candidate:
    request, model = candidate
    if HEAD_ALONE not in request.choices or not head.to_fit(model) or model.recipe.method == "full-batch":
        return candidate
    if bench.samples < _LEAST_SAMPLES:
        return bench.choosing(candidate, HEAD_ALONE.changed(reason="there are too few pictures to train more"))
    started, verdict = time.monotonic(), bench.judged_head(model)
    seconds = time.monotonic() - started
    if failure := _failure(verdict, model, bench):
        return _with_all_layers(*_heavy_or_light(request, verdict, seconds, bench), failure, bench)
    return bench.choosing(candidate, HEAD_ALONE.changed(reason=f"it reaches {verdict.figure}"))


def _heavy_or_light(request: Request, verdict: HeadVerdict, seconds: float, bench: Bench) -> tuple[Request, float]:
    """Also returns the `seconds` that a pass of that network takes."""
    log.info("The head alone is not enough. Trying %s, which is lighter.", defaults.LIGHT)
    init = pretrained(defaults.LIGHT, bench.locate, "To keep the head alone, pass --freeze all.")
    assert request.init
    light = replace(request, chosen=init.origin, init=replace(init, leading=request.init.leading))
    model, started = bench.candidate(light).model, time.monotonic()
    other = bench.judged_head(model)
    if verdict.skill >= _NEAR_CHANCE and other.skill < verdict.skill - _LIGHT_MARGIN:
        return request, seconds
    reason = f"its head ({other.figure}) does about as well as that of {request.chosen}, which is heavier"
    return light.choosing(Choice(subject="Network", choice=init.origin, reason=reason)), time.monotonic() - started


def _with_all_layers(request: Request, seconds: float, failure: str, bench: Bench) -> Candidate:
    all_layers = HEAD_ALONE.changed(choice="all", keys={"freeze": None})
    candidate = with_augmentation(bench.candidate(request.choosing(all_layers)), bench)
    recipe = candidate.model.recipe
    passes = round(_PASSES_AN_EPOCH * recipe.stop.limit * float(recipe.local_sgd.epochs))
    log.info(
        "At the speed of one pass, training all layers will take roughly %s.", timedelta(0, round(passes * seconds))
    )
    reason = f"{failure}. That costs as much as {passes} passes over the pictures, where a head takes one"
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
    [sample] = bench.viewed([random_features(model)], [View(), View("flip")], bench.enough_for_each_class(192, each=12))
    simple = bench.judged(sample)
    if (kept := simple.kept(1, inputs.kind == TAGS)) and kept.swaps:
        return f"{reason}, and labels change in a mirror, which the network was pretrained to ignore"
    if simple.explained >= _SIMPLE:
        return f"{reason}, though the labels are simple (random filters reach an R² of {simple.explained:.2f})"
    return None
