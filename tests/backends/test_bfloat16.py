"""`precision: bfloat16`, in each arithmetic that this processor has, or has a model of."""

from functools import partial

import numpy as np
import pytest

from cnn_mr.backends import NumpyBackend
from cnn_mr.backends.bfloat16 import narrowed, widened
from cnn_mr.backends.native import library, memory
from cnn_mr.backends.native.channels_last import ChannelsLastBackend
from cnn_mr.backends.native.channels_last.arithmetic import Arithmetic, usable
from cnn_mr.backends.numpy.bfloat16 import ROUNDING
from cnn_mr.graph.buffers import buffers_of
from cnn_mr.graph.losses import PixelCrossEntropy
from cnn_mr.graph.ops.window import Window
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.runtime.pipeline.allocation import units
from cnn_mr.runtime.pipeline.engine import Layout
from cnn_mr.training.optimizers import AdamW
from tests.backends.problem import Problem, assert_close, conv, reference
from tests.backends.test_channels_last import NETWORKS, network

IN_BFLOAT16 = partial(ChannelsLastBackend, precision="bfloat16")


@pytest.fixture
def ways(instruction_sets):
    return [
        partial(ChannelsLastBackend, instruction_set=name, arithmetic=arithmetic)
        for name in instruction_sets
        for arithmetic in usable(library.load(library.INSTALLED, name), "bfloat16")
    ]


class RoundingMaps(NumpyBackend):
    """The reference, which also rounds every map that a kernel writes."""

    def __init__(self):
        super().__init__(real="float64", precision="bfloat16")

    def _kernel(self, call):
        kernel = super()._kernel(call)

        def rounding(**arguments):
            kernel(**arguments)
            for name in (name for name in call.writes if getattr(call, name).shape.area > 1):
                arguments[name][...] = widened(narrowed(arguments[name]))

        return rounding


LAYERS = [conv(70, 1), conv(18, 5, padding=2), conv(33, 3, stride=2), conv(21, 3, padding=1)]


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_bfloat16_rounds_the_maps_and_the_filters(ways, layer):
    problem = Problem([conv(37, 2), layer], (3, 21, 19), batch=3, samples=4)

    def results(side):
        return problem.score(side)[0], *problem.by_parameter(problem.gradient(side))[:4:2]

    expected = results(RoundingMaps), results(reference)
    for way in ways:
        for actual, rounded, exact in zip(results(way), *expected, strict=True):
            assert np.linalg.norm(actual - rounded) < 0.2 * np.linalg.norm(exact - rounded)


PYRAMID = [conv(9, 3, stride=2, padding=1), {"type": "tanh", "id": "a"}, conv(18, 3, stride=2, padding=1), "dropout"]
PYRAMID += [{"type": "upsample", "id": "b"}, {"type": "concat", "from": ["a", "b"]}, conv(6, 3, padding=1, groups=3)]


@pytest.mark.parametrize("name", [*NETWORKS, "masks"])
def test_each_family_takes_nearly_the_step_of_float32(ways, name, monkeypatch):
    masks = Problem(PYRAMID, (3, 16, 12), loss=PixelCrossEntropy())
    problem = masks if name == "masks" else network(name, frozen_statistics=name == "resnet")
    loss, gradient = problem.first_step(reference, problem.weights)
    spoilt = memory.aligned_zeros(2**25, "uint8")
    monkeypatch.setattr(memory, "LEAST_KEPT", 0)
    for way in ways:
        spoilt[:] = 255  # NaN
        monkeypatch.setattr(memory, "_spare", [spoilt])
        actual_loss, actual = problem.first_step(way, problem.weights)
        assert_close(actual_loss, loss, 0.005)
        assert np.linalg.norm(actual - gradient) < 0.05 * np.linalg.norm(gradient)


@pytest.mark.parametrize("name", ["resnet", "mobile"])
def test_threads_and_instructions_do_not_change_its_bits_unless_they_are_amx(ways, name):
    problem, bits = network(name), {False: set(), True: set()}
    for way in [way for way in ways if way.keywords["instruction_set"] != "portable"] or ways:
        for side in (partial(way, 1), partial(way, 7)):
            found = problem.trained(side, AdamW()).tobytes() + problem.score(side)[0].tobytes()
            bits[way.keywords["arithmetic"] is Arithmetic.AMX].add(found)
    assert len(bits[False]) == 1 >= len(bits[True])


@pytest.mark.parametrize("layers", [NETWORKS["mobile"], [conv(9, 3), "scale", "dropout", "tanh", conv(5, 3), "relu"]])
def test_stages_do_not_change_its_scores_or_its_exact_gradient(instruction_sets, layers):
    problem = Problem(layers, (3, 37, 34), frozen_statistics=True)
    expected = problem.score(IN_BFLOAT16)[0], problem.gradient(IN_BFLOAT16)
    problem.layout = Layout([unit.start for unit in units(problem.graph)[1:]])
    assert np.array_equal(problem.score(IN_BFLOAT16)[0], expected[0])
    assert np.array_equal(problem.gradient(IN_BFLOAT16), expected[1])


def test_its_buffers_take_about_half_the_memory(instruction_sets):
    problem = network("mobile", shape=(3, 128, 128))
    plan = Plan(problem.graph, problem.loss, 16, 1)
    wide, narrow = (
        sum(buffer.size for buffer in buffers_of(plan.program(Goal.TRAIN, passes=side().compiled)))
        for side in (ChannelsLastBackend, IN_BFLOAT16)
    )
    assert narrow < 0.65 * wide


# The last two are NaNs that adding half a step would turn into infinity and into zero.
NOT_FINITE = np.array([0x7F800000, 0xFF800000, 0x7FC00000, 0x7F800001, 0xFFFFFFFF], np.uint32).view(np.float32)


def test_rounding_keeps_nan_and_the_infinities():
    np.testing.assert_array_equal(widened(narrowed(NOT_FINITE)), [np.inf, -np.inf, np.nan, np.nan, np.nan])


def test_the_reference_convolution_keeps_nan_and_the_infinities():
    x, y = NOT_FINITE.reshape(1, 1, 1, -1), np.zeros((1, 1, 1, 5), np.float32)
    with np.errstate(invalid="ignore"):
        ROUNDING["conv_forward"](x, np.ones(1, np.float32), np.zeros(1, np.float32), y, Window(1, 1, 1, 1))
    np.testing.assert_array_equal(y.ravel(), [np.inf, -np.inf, np.nan, np.nan, np.nan])


def test_rounding_takes_the_nearest_and_of_two_the_even_one():
    steps = np.array([0.4, 0.5, 0.6, 1.5, 2.5], np.float32)
    assert ((widened(narrowed(1 + steps / 128)) - 1) * 128).tolist() == [0, 0, 1, 2, 2]
