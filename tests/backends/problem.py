"""A random network with random samples, which any back end can be run on."""

import math

import numpy as np
from pydantic import TypeAdapter

from cnn_mr.backends import NumpyBackend
from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.stream import Block
from cnn_mr.graph.tensors import Shape
from cnn_mr.graph.ops import AnyLayer
from cnn_mr.graph.losses import CrossEntropy, Ctc
from cnn_mr.graph.graph import Graph
from cnn_mr.randomness import Draws, Purpose
from cnn_mr.training.optimizers import Sgd
from cnn_mr.runtime.executor import Executor

LAYERS = TypeAdapter(list[AnyLayer])


def oracle():
    return NumpyBackend(real="float64")


def conv(maps, size, **more):
    return {"type": "conv", "maps": maps, "size": size, **more}


def dense(units):
    return {"type": "dense", "units": units}


def assert_close(actual, expected, tolerance=2e-5):
    """Relative to the largest value, because a sum's error does not shrink with the sum."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), 1e-2))


class Problem:
    def __init__(
        self,
        layers,
        shape=(2, 7, 6),
        classes=3,
        loss=None,
        batch=4,
        samples=7,
        code=None,
        layout=None,
        stepwise=False,
        **varied,
    ):
        random = np.random.default_rng(0)
        shape = Shape(*shape)
        head = {"type": "step_dense" if stepwise else "dense", "units": "classes"}
        self.graph = Graph(LAYERS.validate_python([*layers, head]), shape, classes, stepwise)
        self.parts, self.batch, self.samples, self.code = 1, batch, samples, code or {}
        self.layout = layout
        self.loss = (loss or CrossEntropy(label_smoothing=0.1)).resolved({str(n): 1 + n for n in range(classes)})
        draws = Draws(0, Purpose.AUGMENTATION)
        mean, deviation = random.uniform(100, 150, shape.channels), random.uniform(60, 90, shape.channels)
        self.inputs = Inputs(shape=shape, mean=mean, deviation=deviation, classes=list(map(str, range(classes))))
        images = random.integers(0, 256, (samples, *shape), np.uint8)
        steps = self.graph.output.width
        labels = random.integers(0, classes, (samples, steps) if stepwise else samples, np.int32)
        if isinstance(loss, Ctc):  # Of any length that is sure to fit, and without the blank.
            labels = np.where(
                np.arange(steps) <= np.arange(samples)[:, None] % ((steps + 1) // 2), labels % (classes - 1), -1
            )
        self.block = Block(
            None,
            lambda: images,
            np.arange(samples)[::-1],
            labels,
            Augmentation(**{"shift": 1} | varied).draw(samples, shape, draws, draws),
        )
        noise = random.uniform(-0.02, 0.02, self.graph.size)
        self.weights = (self.graph.initial_weights(0) + noise).astype(np.float32)
        self.statistics = random.uniform(0.5, 2, (self.graph.normalised_maps, 2))

    def replica(self, backend):
        sizes = self.batch, self.samples, self.parts
        return Executor(backend(), self.graph, self.loss, self.inputs, *sizes, self.code, self.layout)

    def score(self, backend):
        [(_, scores, tally)] = self.replica(backend).score(self.weights, self.statistics, [self.block])
        return scores, tally.loss / tally.samples

    def gradient(self, backend):
        return self.replica(backend).differentiate(self.weights, [self.block])[0]

    def first_step(self, backend, weights):
        """The first batch's mean loss in training, and its gradient."""
        plain = Sgd(rate=1, momentum=0)
        after, tally = self.replica(backend).train(weights, [self.block], plain, np.ones(1))
        return tally.loss / tally.samples, weights - after

    def gradient_of(self, backend, weights, samples):
        """That of the summed loss in training, with these samples as one batch, and no pipeline."""
        block = Block(None, self.block.images, *(it[samples] for it in self.block[2:]))
        replica = Executor(backend(), self.graph, self.loss, self.inputs, self.samples, self.samples)
        return (weights - replica.train(weights, [block], Sgd(rate=1, momentum=0), np.ones(1))[0]) * len(block.labels)

    def trained(self, backend, optimizer):
        factors = np.linspace(1, 0.5, 2 * math.ceil(self.samples / self.batch))
        return self.replica(backend).train(self.weights, [self.block] * 2, optimizer, factors)[0]

    def assert_agrees_with_the_oracle(self, backend):
        for actual, expected in zip(self.score(backend), self.score(oracle), strict=True):
            assert_close(actual, expected)
        expected = self.graph.named(self.gradient(oracle))
        for name, actual in self.graph.named(self.gradient(backend)).items():
            assert_close(actual, expected[name])
