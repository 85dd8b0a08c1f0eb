"""The random weights, pixels and labels that both sides get."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends import Backend
from cnn_mr.graph.calls import Augment
from cnn_mr.graph.losses import IGNORED, UNKNOWN
from cnn_mr.graph.plan import Plan
from cnn_mr.graph.tensors import Vector

Contents = dict[Vector, NDArray[Any]]


class RandomBatch:
    def __init__(self, plan: Plan, samples: int, seed: int) -> None:
        self._plan, self._samples, self._random = plan, samples, np.random.default_rng(seed)
        self._given = self._weights(seed) | self._pixels() | plan.loss.constants()
        augmentations = np.arange(samples)[:, None].repeat(len(Augment), axis=1)
        augmentations[:, [Augment.MIRROR, Augment.BLANK_ROWS, Augment.BLANK_COLUMNS]] %= 2
        self._each: Contents = {plan.order: np.arange(samples), plan.augmentations: augmentations}
        self._each[plan.labels] = self._labels()

    def write(self, backend: Backend, repeats: int) -> None:
        repeated: Contents = {vector: np.tile(array.ravel(), repeats) for vector, array in self._each.items()}
        repeated[self._plan.cursor] = np.array([0, self._samples * repeats])
        for vector, array in (self._given | repeated).items():
            if vector.size:
                backend.write(vector, array)

    def _weights(self, seed: int) -> Contents:
        graph = self._plan.graph
        values = graph.initial_values(seed)
        for name, array in graph.named(values).items():
            if array.ndim == 1:  # Biases and layer scales start at about zero, which would hide what they multiply.
                sign = 1 if name.endswith("/variance") else self._random.choice([-1, 1])
                array += sign * self._random.uniform(0.05, 0.25, array.shape)
        return graph.contents(values)

    def _pixels(self) -> Contents:
        plan, size = self._plan, (self._samples, self._plan.graph.input.size)
        if plan.graph.takes_features:
            return {plan.pixels: self._random.standard_normal(size, np.float32).view(np.uint8)}
        # Without a brightness of its own, each sample would pool to the same features.
        pixels = self._random.integers(0, 128, size) + self._random.integers(0, 128, (self._samples, 1))
        normalisation = {plan.scale: 1 / 64, plan.offset: -2.0}
        return {plan.pixels: pixels} | {vector: np.full(vector.size, value) for vector, value in normalisation.items()}

    def _labels(self) -> NDArray[Any]:
        plan, (classes, _, steps) = self._plan, self._plan.graph.output
        labels = self._random.integers(0, min(2, classes), (self._samples, plan.labels.size // plan.batch))
        if plan.loss.target == "text":  # A change of label and a repeat, if there is room.
            text = [0, 1, 1] if classes > 2 and steps > 3 else [0]
            labels[:] = text + [-1] * (steps - len(text))
        if plan.loss.target == "tags":
            labels[1::3, 1::2] = UNKNOWN
        if plan.loss.target == "mask":
            labels[:, 2::7], labels[1::3, 3::5] = IGNORED, classes - 1
        return labels
