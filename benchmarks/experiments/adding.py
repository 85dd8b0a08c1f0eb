"""The adding problem's loss. Each sum that occurs is a class, and the network's first output is its guess at it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class SquaredMiss:
    def __init__(self, sums: list[float]) -> None:
        self._sums = np.array(sums)

    def loss(self, scores: NDArray[Any], labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        miss, gradients = scores[:, 0] - self._sums[labels], np.zeros_like(scores)
        gradients[:, 0] = 2 * miss
        return miss**2, gradients
