"""`precision: bfloat16`, in each arithmetic that this processor has, or has a model of."""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from cnn_mr.backends import NumpyBackend
from cnn_mr.backends.bfloat16 import narrowed, widened
from cnn_mr.backends.native import library
from cnn_mr.backends.native.channels_last import ChannelsLastBackend
from cnn_mr.backends.native.channels_last.calls import Arithmetic
from cnn_mr.backends.numpy.bfloat16 import ROUNDING
from cnn_mr.graph.ops.window import Window
from cnn_mr.training.optimizers import AdamW
from tests.backends.problem import Problem, assert_close, conv, reference
from tests.backends.test_channels_last import network


@pytest.fixture(
    params=[*product(["avx2", "portable"], ["EMULATED"]), *product(["avx512"], ["EMULATED", "DOT", "AMX"])],
    ids="-".join,
)
def rounding(request, instruction_sets):
    name, arithmetic = request.param[0], Arithmetic[request.param[1]]
    if name not in instruction_sets:
        pytest.skip(f"this processor has no {name}")
    kernels = library.load(library.INSTALLED, name)
    is_modelled = arithmetic is Arithmetic.AMX and hasattr(kernels, "amx_is_modelled")
    if not (is_modelled or arithmetic is Arithmetic.EMULATED or arithmetic in instructions(kernels)):
        pytest.skip(f"this processor has no {arithmetic.name}")
    return partial(ChannelsLastBackend, instruction_set=name, arithmetic=arithmetic)


def instructions(kernels):
    best = kernels.best_for_bfloat16()
    return (
        {best, Arithmetic.DOT}
        if best == Arithmetic.AMX and "avx512_bf16" in Path("/proc/cpuinfo").read_text()
        else {best}
    )


def rounding_problem(layer, **options):
    """Whole numbers of 1/64 reach its layer, so that no back end's last bit decides how they are rounded."""
    problem = Problem([conv(37, 1), layer], (3, 21, 19), batch=3, samples=4, **options)
    problem.inputs = problem.inputs.changed(mean=(128,) * 3, deviation=(64,) * 3)
    problem.weights[:] = np.rint(problem.weights * 2**10) / 2**10
    return problem


@pytest.mark.parametrize("layer", [conv(70, 1), conv(18, 5, padding=2), conv(33, 3, stride=2)], ids=str)
def test_bfloat16_rounds_what_convolutions_multiply(rounding, layer):
    problem, oracle = rounding_problem(layer), partial(NumpyBackend, real="float64", precision="bfloat16")
    assert_close(problem.score(rounding)[0], problem.score(oracle)[0])
    gradients = (problem.by_parameter(problem.gradient(side))[:4:2] for side in (rounding, oracle, reference))
    for actual, rounded, exact in zip(*gradients, strict=True):
        assert np.linalg.norm(actual - rounded) < 0.1 * np.linalg.norm(exact - rounded)


def test_bfloat16_gives_the_same_bits_with_and_without_the_instruction(instruction_sets):
    fused_multiply_add = [name for name in instruction_sets if name != "portable"] or ["portable"]
    ways = [(name, Arithmetic.EMULATED, threads) for name in fused_multiply_add for threads in (1, 7)]
    if Arithmetic.DOT in instructions(library.load(library.INSTALLED, instruction_sets[0])):
        ways.append(("avx512", Arithmetic.DOT, 2))
    backends = [partial(ChannelsLastBackend, threads, name, arithmetic=how) for name, how, threads in ways]
    assert len({network("resnet").trained(backend, AdamW()).tobytes() for backend in backends}) == 1


def test_threads_do_not_change_its_bits(rounding):
    problem = network("mobile")
    assert len({problem.trained(partial(rounding, threads), AdamW()).tobytes() for threads in (1, 7)}) == 1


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
