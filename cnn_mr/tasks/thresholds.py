"""The probability over which a tag is given: a half, unless held-out samples show a better F1 at another."""

import math

import numpy as np
from numpy.typing import NDArray

from cnn_mr.tasks.task import Scores

USUAL = 0.5
CANDIDATES = 64
LEAST_POSITIVES = 2
# A tag that a smaller share have is rare. A half is unlikely to suit it, so less evidence moves its threshold.
RARE_SHARE = 0.2
# In standard deviations of the gain.
EVIDENCE, EVIDENCE_IF_RARE = 2.0, 1.0
# A tag that cannot be learnt has its best F1 if every picture gets it. So the precision must be this far on the way
# from guessing to 1.
LEAST_LIFT = 0.2


def best_threshold(logits: Scores, has_tag: NDArray[np.bool_]) -> float:
    """The logits are calibrated. It is rounded, since the last bits of NumPy's exponentials depend on the processor."""
    if not LEAST_POSITIVES <= has_tag.sum() < len(has_tag) or not np.ptp(logits):
        return USUAL
    cut = _best_cut(logits[has_tag].astype(np.float64), logits[~has_tag].astype(np.float64))
    threshold = min(float(f"{1 / (1 + math.exp(min(-cut, 80))):.3g}"), 0.999)
    return threshold if _gains(logits > 0, logits > math.log(threshold / (1 - threshold)), has_tag) else USUAL


def _best_cut(present: NDArray[np.float64], absent: NDArray[np.float64]) -> float:
    """Each logit is blurred, so that the cut does not hang on one sample, and falls in the middle of a gap."""
    count = len(present)
    spread = math.sqrt((count * present.var() + absent.var()) / (count + 1))
    width = 0.6 * max(spread, 1e-3) * count**-0.2
    cuts = np.linspace(min(present.min(), absent.max()) - width, present.max(), CANDIDATES)
    right, wrong = (
        np.array([(1 + np.tanh((side - cut) / width)).sum() / 2 for cut in cuts]) for side in (present, absent)
    )
    share = count / (count + len(absent))
    is_precise = right >= (share + LEAST_LIFT * (1 - share)) * (right + wrong)
    f1 = np.round(is_precise * 2 * right / (right + wrong + count), 6)
    return float(cuts[f1 == f1.max()].mean()) if f1.any() else 0.0


def _gains(before: NDArray[np.bool_], after: NDArray[np.bool_], has_tag: NDArray[np.bool_]) -> bool:
    """F1 rises by the sum of what each changed answer brings, which chance alone would leave near zero."""
    f1 = 2 * (before & has_tag).sum() / (before.sum() + has_tag.sum())
    # Where no tag was found, a wrong one would otherwise cost nothing.
    f1 = max(f1, LEAST_LIFT)
    brought = (after.astype(int) - before) * (2 * has_tag - f1)
    evidence = EVIDENCE_IF_RARE if has_tag.mean() < RARE_SHARE else EVIDENCE
    return bool(brought.any() and round(brought.sum() / math.sqrt(np.square(brought).sum()), 6) >= evidence)
