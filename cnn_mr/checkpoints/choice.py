"""Which checkpoint a run means: its last, unless one that it has kept is better on validation beyond chance."""

import math
from collections.abc import Collection, Sequence
from fractions import Fraction
from statistics import NormalDist

from cnn_mr.checkpoints.checkpoint import Metadata, Record
from cnn_mr.datasets.source import DEFAULT_KIND

# Both are scored on the same samples, so a test that takes them for independent errs on the side of the last.
_Z = NormalDist().inv_cdf(0.975)
# Losses below this differ only by rounding.
_ROUNDING = 1e-6


def better_than_last(latest: Metadata, kept: Collection[int]) -> tuple[Record, Record] | None:
    """That one's record, and the last. If the latest is not validated, the one before stands in for it."""
    if not (validated := latest.validated()):
        return None
    last, samples = validated[-1], validated[-1].validation_samples or _least_samples(validated)
    # Tags and texts may have no sample right as a whole, and quantities have no accuracy.
    by_loss = latest.inputs.kind != DEFAULT_KIND
    better = [
        record
        for record in validated
        if record.iteration in kept
        if _is_more_accurate(record, last, samples) or (by_loss and _has_lower_loss(record, last, samples))
    ]
    return (min(better, key=Record.rank), last) if better else None


def in_words(better: Record, last: Record) -> str:
    if (better.validation_accuracy or 0) > (last.validation_accuracy or 0):
        figures = f"accuracy of {better.validation_accuracy:.1%} against {last.validation_accuracy:.1%}"
    elif (better.score or 0) > (last.score or 0):
        figures = f"mean IoU of {better.score:.4f} against {last.score:.4f}"
    else:
        figures = f"loss of {better.validation_loss:.4g} against {last.validation_loss:.4g}"
    return f"iteration {better.iteration}, with a validation {figures} at iteration {last.iteration}"


def _is_more_accurate(record: Record, last: Record, samples: int) -> bool:
    """By the z-test of two proportions. Accuracy that comes of ignoring a rare class does not count."""
    if (record.validation_macro_recall or 0) < (last.validation_macro_recall or 0):
        return False
    ours, theirs = record.validation_accuracy or 0, last.validation_accuracy or 0
    pooled = (ours + theirs) / 2
    return ours - theirs > _Z * math.sqrt(2 * pooled * (1 - pooled) / samples)


def _has_lower_loss(record: Record, last: Record, samples: int) -> bool:
    """As if they were squared errors, whose mean's logarithm has a variance of 2 / samples."""
    is_as_accurate = (record.score or 0) >= (last.score or 0)
    margin = math.exp(_Z * math.sqrt(2 * 2 / samples))
    return is_as_accurate and (last.validation_loss or 0) > margin * max(record.validation_loss or 0, _ROUNDING)


def _least_samples(records: Sequence[Record]) -> int:
    """Where their number is not stored, it is a multiple of each accuracy's denominator."""
    return max(Fraction(record.validation_accuracy or 0).limit_denominator().denominator for record in records)
