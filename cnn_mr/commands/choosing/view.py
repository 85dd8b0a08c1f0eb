"""What the network is shown of a picture: all of it or its centre, and a small one as it is or enlarged."""

import logging
import math
from contextlib import suppress
from dataclasses import replace

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.commands.choosing.bench import LEAST_SAMPLES, MOST_SAMPLES, Bench, Candidate
from cnn_mr.commands.choosing.network import pretrained, with_pretrained
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.resizing import USUAL_CROP
from cnn_mr.datasets.views import View
from cnn_mr.errors import Error
from cnn_mr.graph.ops.layer import ALL
from cnn_mr.training import defaults
from cnn_mr.training.judge import Judgement
from cnn_mr.training.random_features import random_features
from cnn_mr.training.request import Request

log = logging.getLogger(__name__)

# In R². Enlarging multiplies the work, and a crop may hide what a sample does not show.
_ENLARGING_GAIN, _VIEW_GAIN = 0.1, 0.03
# Each crop is tried on this share of the pictures, which keeps a run of one pass short.
_CROP_SHARE = 1 / 40
# Below this R² the judge has hardly found the labels, and cannot vouch for a crop.
_LEAST_EXPLAINED = 0.25
_ELONGATED, _STRIDE = 2, 32


def with_whole_pictures(request: Request, manifest: Manifest) -> Request:
    """Until a crop has been measured. A model that is updated keeps the view that was chosen for its classes."""
    if not manifest.inputs.resizing or not request.leaves_open("preprocessing.crop"):
        return request
    if request.init and set((known := request.init.model.metadata).inputs.classes) & set(manifest.inputs.classes):
        view = next((choice for choice in known.choices if choice.subject == "View"), None)
        if view:
            return request.choosing(view.changed(reason=f"{request.init.origin} was trained so", keys={}))
    return request.choosing(_whole("a crop could hide what tells the labels"))


def _whole(reason: str) -> Choice:
    return Choice(subject="View", choice="the whole picture", reason=reason, keys={"preprocessing.crop": None})


def with_view(candidate: Candidate, bench: Bench) -> Candidate:
    request, model = candidate
    samples = min(max(64, int(bench.samples * _CROP_SHARE)), MOST_SAMPLES)
    is_measurable = min(samples, bench.samples) >= max(LEAST_SAMPLES, 4 * model.task.outputs)
    if not (request.init and "preprocessing.crop" in request.chosen_keys and is_measurable):
        return candidate
    known = request.init.model.metadata.inputs.resizing
    crop = (known and known.crop) or USUAL_CROP
    shapes = [candidate, *_elongated(candidate, bench)]
    square, *others = bench.viewed([shape.model for shape in shapes], [View(), View("centre", crop)], samples)
    whole, centre = bench.judged(square, slice(1)), bench.judged(square, slice(1, 2))
    if others and (elongated := bench.judged(others[0], slice(1))).beats(whole, _VIEW_GAIN):
        reason = f"that does better than squeezing it into a square {_against(elongated, whole)}"
        candidate, whole = bench.choosing(shapes[1], _in_proportion(candidate, bench, reason)), elongated
    if not (centre.beats(whole, _VIEW_GAIN) and centre.explained >= _LEAST_EXPLAINED):
        reason = f"its centre alone does not do clearly better {_against(centre, whole)}"
        return bench.choosing(candidate, _whole(reason))
    reason = f"that does better than the whole picture {_against(centre, whole)}"
    keys = {"preprocessing.crop": crop}
    return bench.choosing(shapes[0], Choice(subject="View", choice="the picture's centre", reason=reason, keys=keys))


def _elongated(candidate: Candidate, bench: Bench) -> list[Candidate]:
    """With an input in the pictures' proportions, if they are far from square and the network can take that."""
    aspect, (_, height, width) = bench.dataset.manifest.aspect, candidate.model.metadata.inputs.shape
    if (
        height == width
        and max(aspect, 1 / aspect) >= _ELONGATED
        and candidate.request.leaves_open("preprocessing.size")
    ):
        with suppress(Error):
            return [bench.choosing(candidate, _in_proportion(candidate, bench, ""))]
    return []


def _in_proportion(candidate: Candidate, bench: Bench, reason: str) -> Choice:
    """Of about the same area, in whole strides of a pretrained network."""
    side, stretch = candidate.model.metadata.inputs.shape.height, math.sqrt(bench.dataset.manifest.aspect)
    size = [_STRIDE * max(1, round(length / _STRIDE)) for length in (side / stretch, side * stretch)]
    return Choice(subject="Size", choice="{}×{}".format(*size), reason=reason, keys={"preprocessing.size": size})


def with_size(candidate: Candidate, bench: Bench) -> Candidate:
    """Networks are pretrained on photographs, and make little of a few pixels."""
    request, model = candidate
    given, shape = bench.dataset.manifest.inputs, model.metadata.inputs.shape
    is_small = min(shape[1:]) >= defaults.LEAST_TO_ENLARGE and not model.metadata.inputs.is_large
    is_colour = given.shape.channels == 3 and model.task.takes_photographs and not given.is_large
    if not (is_small and is_colour and bench.samples >= LEAST_SAMPLES and request.leaves_open("preprocessing.size")):
        return candidate
    if request.init:
        return _enlarged_for_its_own(candidate, bench) if model.metadata.origin else candidate
    if request.chosen and "layers" not in request.stated and request.stated.get("freeze", ALL) == ALL:
        return _enlarged_or_new(candidate, bench)
    return candidate


def _enlarged_for_its_own(candidate: Candidate, bench: Bench) -> Candidate:
    request, model = candidate
    assert request.init
    try:
        enlarged = bench.candidate(request.choosing(_enlarging(request, "")))
    except Error:  # Its weights depend on the size.
        return candidate
    samples = bench.enough_for_each_class(256, each=8)
    small, large = map(bench.judged, bench.viewed([model, enlarged.model], [View()], samples))
    if large.beats(small, _ENLARGING_GAIN):
        return bench.choosing(enlarged, _enlarging(request, f"that suits the network {_against(large, small)}"))
    reason = f"enlarged pictures do not do clearly better {_against(large, small)}"
    return bench.choosing(candidate, Choice(subject="Size", choice="as it is", reason=reason))


def _enlarged_or_new(candidate: Candidate, bench: Bench) -> Candidate:
    """Random filters stand for a new network. Where they leave little to gain, nothing is downloaded."""
    request, model = candidate
    samples = bench.enough_for_each_class(MOST_SAMPLES // 2, each=8)
    [new] = map(bench.judged, bench.viewed([random_features(model)], [View()], samples))
    reason = f"random filters already tell the labels (R² {new.explained:.2f} on {len(new.targets):,} pictures)"
    if new.explained < 1 - 2 * _ENLARGING_GAIN:
        log.info("Trying %s on enlarged pictures.", defaults.PRETRAINED)
        init = pretrained(defaults.PRETRAINED, bench.locate, f"To train without one, pass --recipe {request.chosen}.")
        other = with_pretrained(replace(request, chosen=defaults.PRETRAINED, init=init), "")
        enlarged = bench.candidate(other.choosing(_enlarging(request, "the network was pretrained on larger ones")))
        [large] = map(bench.judged, bench.viewed([enlarged.model], [View()], samples))
        if large.beats(new, _ENLARGING_GAIN):
            reason = f"its features tell the labels better than random filters {_against(large, new)}"
            return bench.choosing(enlarged, Choice(subject="Network", choice=init.origin, reason=reason))
        reason = f"a pretrained network does not clearly beat random filters {_against(large, new)}"
    return bench.choosing(candidate, Choice(subject="Network", choice=f"the recipe {request.chosen}", reason=reason))


def _enlarging(request: Request, reason: str) -> Choice:
    keys = {"preprocessing.size": defaults.ENLARGED_SIDE, "preprocessing.filter": "bicubic"}
    keys = {key: value for key, value in keys.items() if request.leaves_open(key)}
    return Choice(subject="Size", choice=f"enlarged to {defaults.ENLARGED_SIDE} pixels", reason=reason, keys=keys)


def _against(first: Judgement, second: Judgement) -> str:
    return f"(R² {first.explained:.2f} against {second.explained:.2f} on {len(first.targets):,} pictures)"
