"""Against results that PyTorch has stored. The NumPy back end runs our own plan, so it cannot judge the planner."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.stream import Block
from cnn_mr.graph.calls import Augment
from cnn_mr.graph.graph import Graph
from cnn_mr.runtime.executor import Executor
from cnn_mr.runtime.update import Update
from cnn_mr.training.optimizers.optimizer import Point
from cnn_mr.training.recipe_file import parse_recipe
from tests.backends.problem import assert_close, reference

NETWORKS = yaml.safe_load(Path(__file__).with_name("networks.yaml").read_text())
CLASSES, STEPS = 4, 3


class Case:
    def __init__(self, name):
        with np.load(Path(__file__).with_name("pytorch.npz")) as file:
            self.stored = {key.partition("/")[2]: file[key] for key in file if key.startswith(f"{name}/")}
        self.recipe = recipe = parse_recipe(NETWORKS[name], name)
        pixels = self.stored["pixels"]
        self.inputs = Inputs(shape=pixels.shape[1:], mean=[128, 128], deviation=[64, 64], classes=list("abcd"))
        self.graph = Graph(recipe.layers, self.inputs.shape, CLASSES, recipe.freeze, recipe.statistics == "frozen")
        self.values = self.graph.flat(self.group("before"))
        unchanged = np.zeros((len(pixels), len(Augment)), np.int32)
        self.block = Block(None, lambda: pixels, np.arange(len(pixels)), self.stored["labels"], unchanged)

    def group(self, name):
        return {key.partition("/")[2]: array for key, array in self.stored.items() if key.startswith(f"{name}/")}

    def executor(self, backend):
        samples = len(self.block.labels)
        return Executor(backend(), self.graph, self.recipe.loss, self.inputs, samples, samples)

    def assert_matches(self, weights, group):
        actual, expected = self.graph.named(self.values._replace(weights=weights)), self.group(group)
        assert weights.size == sum(array.size for array in expected.values())
        for name, array in expected.items():
            assert_close(actual[name], array, 1e-4)


@pytest.fixture(params=NETWORKS)
def case(request):
    return Case(request.param)


def test_outputs_gradients_and_three_steps_are_pytorchs(backend, case):
    [(_, scores, _)] = case.executor(backend).score(case.values, [case.block])
    assert_close(scores, case.stored["outputs"])

    gradient, tally = case.executor(backend).differentiate(case.values, [case.block])
    assert_close(tally.loss / tally.samples + case.recipe.loss.floor(CLASSES), case.stored["loss"])
    case.assert_matches(gradient, "gradient")

    optimizer = case.recipe.local_sgd.inner
    weights, _ = case.executor(backend).train(case.values, [case.block] * STEPS, Update(optimizer), np.ones(STEPS))
    case.assert_matches(weights, "after")


def test_a_reducers_three_steps_are_pytorchs(case):
    at = Point(case.values.weights, {})
    for iteration in range(1, STEPS + 1):
        gradient, _ = case.executor(reference).differentiate(case.values._replace(weights=at.weights), [case.block])
        at = Point(*case.recipe.local_sgd.inner.step(at, gradient, 0.0, iteration)[:2])
    case.assert_matches(at.weights, "after")
