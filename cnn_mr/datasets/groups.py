"""Sees to it that no patient, subject or video is both trained on and scored, before any picture is read."""

import logging
from dataclasses import replace

import numpy as np

from cnn_mr.datasets.identities import identity_of_text
from cnn_mr.datasets.manifest import Splitting
from cnn_mr.datasets.readers.classes import names_in
from cnn_mr.datasets.readers.labels import units
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

# If more of the training pictures than this share a group with another split, the source did not mean to part them.
MOST_LEFT_OUT = 0.25


def settled(samples: Samples, splitting: Splitting, origin: object, is_asked_for: bool) -> Samples:
    """Only all sources' samples together show whether a column can serve, since each table may be of one patient."""
    if not (title := samples.grouped_by):
        return samples
    groups = len(np.unique(samples.groups[samples.groups != 0]))
    if not is_asked_for:
        if reason := _why_not(samples, groups):
            log.info("Not grouping the pictures by `%s`, since %s.", title, reason)
            return replace(samples, groups=np.zeros_like(samples.groups), grouped_by="")
        _require_some_to_hold_out(samples, splitting, origin)
        log.info(
            "Grouping the pictures by `%s`, so that each of its %s stays in one split. --no-groups turns that off.",
            *(title, f"{groups:,} values" if groups > 1 else "values"),
        )
    if blank := int((samples.groups == 0).sum()):
        log.warning("`%s` is empty for %s pictures, so each of those counts as a group.", title, f"{blank:,}")
    return _without_shared(samples, splitting, origin)


def _why_not(samples: Samples, groups: int) -> str | None:
    if groups == 1 and samples.groups.all():
        return "it is the same for all"
    if samples.targets.kind != DEFAULT_KIND:
        return None
    pairs = _pairs(samples[samples.groups != 0])
    if not len(pairs) == groups == len({label for label, _ in pairs}) > 1:
        return None
    are_equal = all(identity_of_text(str(samples.targets.distinct[label])) == group for label, group in pairs)
    return "it says the same as the labels" if are_equal or units.may_be_the_label(samples.grouped_by) else None


def _pairs(samples: Samples) -> set[tuple[int, int]]:
    """Of a label's number and a group."""
    return set(zip(samples.targets.numbers.tolist(), samples.groups.tolist(), strict=True))


def _require_some_to_hold_out(samples: Samples, splitting: Splitting, origin: object) -> None:
    if samples.targets.kind != DEFAULT_KIND or not splitting.validation or not samples.groups.all():
        return
    pairs = _pairs(samples[~samples.are_in("test")])
    if len(pairs) == len({label for label, _ in pairs}) > 1:
        raise Error(
            f"each class of {origin} has only one `{samples.grouped_by}`, so none is left to validate on.\n"
            "Add more, or pass --validation 0 to train without a score. --no-groups scores pictures of the same ones."
        )


def _without_shared(samples: Samples, splitting: Splitting, origin: object) -> Samples:
    """The source's own scored splits stay whole, so that figures on them compare with other people's."""
    is_test = samples.are_in("test")
    is_scored = is_test | (samples.are_in("validation") & (splitting.validation is None))
    is_shared = ~is_scored & (samples.groups != 0) & np.isin(samples.groups, samples.groups[is_scored])
    if not (count := int(is_shared.sum())):
        return samples
    title, training = samples.grouped_by, int((~is_scored).sum())
    before, after = (+names_in(samples.targets[rows]) for rows in (~is_scored, ~is_scored & ~is_shared))
    if count <= MOST_LEFT_OUT * training and before.keys() == after.keys():
        log.warning("Leaving out %s training pictures whose `%s` is also in another split.", f"{count:,}", title)
        return samples[~is_shared]
    anew = "pass --validation 0.2"
    if np.isin(samples.groups[is_shared], samples.groups[is_test]).any():
        anew = "give the pictures without their splits, and pass --holdout 0.2"
    raise Error(
        f"{count:,} of the {training:,} training pictures of {origin} have a `{title}` that is also in another split, "
        f"which would flatter the accuracy.\nTo split by it instead, {anew}. To keep these splits, pass --no-groups."
    )
