"""When two results are too far apart."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.graph.graph import length

# Of the expected values' length. Rounding a result to bfloat16 moves it by up to 0.4%.
TOLERANCE = 0.01
# A GPU flushes numbers near 1e-38 to zero.
NEGLIGIBLE = 1e-30
DIFFERS = "differs from"


def difference(
    actual: NDArray[Any], expected: NDArray[Any], least_length: float = 0.0, other: str = "the CPU's"
) -> str | None:
    """In words, unless it is within the tolerance. Where terms cancel, `least_length` stands for their size."""
    if not np.isfinite(expected).all():
        return None
    if not np.isfinite(actual).all():
        return f"is not a finite number, unlike {other}"
    share = length(np.subtract(actual, expected, dtype=np.float64)) / max(length(expected), least_length, NEGLIGIBLE)
    if share > 10:
        return f"{DIFFERS} {other} by 1000% or more"
    return f"{DIFFERS} {other} by {share:.0%}" if share > TOLERANCE else None


def other_classes(actual: NDArray[Any], expected: NDArray[Any]) -> str | None:
    """The same for masks. Rounding may decide between two classes whose scores are nearly equal."""
    share = np.mean(actual != expected)
    return f"{DIFFERS} the CPU's in {share:.0%} of the pixels' classes" if share > TOLERANCE else None
