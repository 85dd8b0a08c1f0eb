"""A default or built-in recipe flips, turns and crops pictures only as far as they keep their labels."""

from typing import Any, NamedTuple

from cnn_mr.checkpoints.checkpoint import Choice
from cnn_mr.commands.choosing.bench import MOST_SAMPLES, Bench, Candidate
from cnn_mr.datasets.views import View
from cnn_mr.training.judge import Kept
from cnn_mr.training.random_features import random_features
from cnn_mr.training.recipe_file import BUILT_IN


class _Test(NamedTuple):
    """The share of the labels' signal that must be kept, in `all` and for the `worst` two classes."""

    name: str
    all: float
    worst: float


# Pictures that have an up keep most of it when they are turned over, but training would then waste its effort.
_FLIPS = {
    "flip": _Test("left to right", all=0.9, worst=0.75),
    "flip_vertical": _Test("top to bottom", all=0.97, worst=0.85),
    "quarter_turns": _Test("quarter turns", all=0.97, worst=0.85),
}
# The strongest crop is tried, and most are milder.
_CROP = _Test("random crops", all=0.75, worst=0.6)


def with_augmentation(candidate: Candidate, bench: Bench) -> Candidate:
    request, model = candidate
    if request.has_layers and request.recipe.name not in BUILT_IN and model.task.embeds:
        return candidate
    proposed, (_, height, width) = model.recipe.augmentation, model.metadata.inputs.shape
    views = [View("flip"), View("flip_vertical"), View("quarter_turns")][: 2 + (height == width)]
    if not (proposed.flip and request.leaves_open("augmentation.flip")):
        views = []
    crops = View("resized_crop", proposed.resized_crop), View("crop", int(proposed.crop))
    views = [view for view in (*views, *(crop for crop in crops if crop.amount)) if request.leaves_open(_key(view))]
    if not views:
        return candidate

    noun = "pictures" if model.task.embeds else "pixels"
    if not model.task.embeds:
        shares, samples = bench.kept(model, views, MOST_SAMPLES)
    elif request.init:
        shares, samples = bench.kept(model, views, bench.enough_for_each_class(256, each=12))
    else:
        shares, samples = bench.kept(random_features(model), views, MOST_SAMPLES)
    kept = dict(zip(views, shares, strict=True))
    flips = {view: share for view, share in kept.items() if view.kind in _FLIPS}
    others = {view: share for view, share in kept.items() if view not in flips}
    parts = ("Flips", flips), ("Crops", others)
    choices = (_choice(subject, part, f"{samples:,} {noun}") for subject, part in parts if part)
    return bench.choosing(candidate, *choices)


def _key(view: View) -> str:
    return f"augmentation.{view.kind}"


def _passes(view: View, kept: Kept | None) -> bool:
    """Two classes that the judge cannot tell apart might be each other's mirror images."""
    test = _FLIPS.get(view.kind, _CROP)
    return bool(kept and kept.all >= test.all and kept.worst >= test.worst and not (kept.is_blind and test != _CROP))


def _choice(subject: str, shares: dict[View, Kept | None], samples: str) -> Choice:
    keys: dict[str, Any] = {}
    passed, figures = [], []
    for view, kept in shares.items():
        name, passes = (test := _FLIPS.get(view.kind, _CROP)).name, _passes(view, kept)
        passed += [name] * passes
        if view.kind in _FLIPS or not passes:
            keys[_key(view)] = passes if view.kind in _FLIPS else 0
        if kept and not (kept.is_blind and test != _CROP):
            figures.append(f"{name} {_share(kept, test)}")
    reason = f"{samples} cannot show that every label would be kept"
    if figures:
        reason = f"the labels' signal in {samples} survives to this extent: {', '.join(figures)}"
    return Choice(subject=subject, choice=" and ".join(passed) or "none", reason=reason, keys=keys)


def _share(kept: Kept, test: _Test) -> str:
    if kept.all >= test.all and kept.worst < test.worst:
        return f"{max(kept.worst, 0):.0%} for some"
    return f"{min(max(kept.all, 0), 1):.0%}"
