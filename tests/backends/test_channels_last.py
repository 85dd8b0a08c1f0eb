"""The native back end's layout for photographs. Its steps take only tensors of five or more channels."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from cnn_mr import Error
from cnn_mr.backends import NumpyBackend
from cnn_mr.backends.native import memory
from cnn_mr.backends.native.channels_last import ChannelsLastBackend
from cnn_mr.backends.native.channels_last.calls import Arithmetic
from cnn_mr.training.optimizers import AdamW
from tests.backends.problem import Problem, assert_close, conv, dense, pool, reference
from tests.backends.test_operations import OPERATIONS, pairs


def depthwise(channels, size, **more):
    return conv(channels, size, groups="depthwise", **{"padding": size // 2} | more)


def excited(channels, name):
    gate = ["global_average_pool", dense(5), "silu", dense(channels), {"type": "sigmoid", "id": f"{name}-gate"}]
    return [{"type": "silu", "id": name}, *gate, {"type": "multiply", "from": [name, f"{name}-gate"]}]


NETWORKS = {
    "resnet": [
        *[conv(18, 7, stride=2, padding=3, bias=False), "batch_norm", "tanh", pool("max", 3, stride=2, padding=1)],
        *[{"type": "residual", "channels": 18}, {"type": "residual", "channels": 70, "stride": 2}],
        "global_average_pool",
    ],
    "mobile": [
        *[conv(8, 3, stride=2, padding=1), "batch_norm", "hard_swish", depthwise(8, 3), "batch_norm", "sigmoid"],
        *[conv(40, 1), "batch_norm", "silu", depthwise(40, 5, stride=2), "batch_norm", *excited(40, "a")],
        *[
            conv(9, 1),
            {"type": "batch_norm", "id": "b"},
            conv(21, 1),
            "tanh",
            conv(9, 1),
            {"type": "batch_norm", "id": "c"},
        ],
        *[{"type": "add", "from": ["c", "b"]}, depthwise(9, 3, stride=2), pool("average", 2, stride=1, padding=1)],
    ],
    "convnext": [
        *[
            conv(20, 4, stride=4),
            {"type": "layer_norm", "id": "a"},
            depthwise(20, 7),
            "layer_norm",
            conv(80, 1),
            "gelu",
        ],
        *[conv(20, 1), {"type": "scale", "id": "b"}, {"type": "add", "from": ["b", "a"]}, "layer_norm"],
        *[conv(33, 2, stride=2), "global_average_pool", "layer_norm"],
    ],
    "many terms": [conv(70, 3, stride=3), "tanh", conv(530, 3, stride=2), "tanh", conv(17, 1), "tanh"],
}


def network(name, **keys):
    return Problem(NETWORKS[name], **{"shape": (3, 37, 34), "batch": 3, "samples": 5} | keys)


@pytest.fixture(params=["avx512", "avx2", "portable"])
def channels_last(request, instruction_sets):
    if request.param not in instruction_sets:
        pytest.skip(f"this processor has no {request.param}")
    return partial(ChannelsLastBackend, instruction_set=request.param)


@pytest.mark.parametrize("frozen_statistics", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_it_agrees_with_the_reference_on_each_family(channels_last, name, frozen_statistics):
    network(name, frozen_statistics=frozen_statistics).assert_agrees_with_the_reference(channels_last)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_operation_runs_in_it(instruction_sets, operation):
    Problem([conv(2, 1), *OPERATIONS[operation]]).assert_agrees_with_the_reference(ChannelsLastBackend)


WIDE = st.sampled_from([6, 18, 33])
LAYER = st.one_of(
    st.builds(conv, WIDE, pairs(1, 4), stride=pairs(1, 3), padding=pairs(0, 4), dilation=pairs(1, 2)),
    st.builds(conv, WIDE, st.sampled_from([1, 3]), padding=st.tuples(*[st.integers(0, 3)] * 4)),
    st.builds(depthwise, st.just(18), st.sampled_from([3, 5, 7]), stride=st.integers(1, 2), padding=pairs(0, 7)),
    st.builds(
        pool,
        st.sampled_from(["max", "average"]),
        pairs(2, 3),
        stride=pairs(1, 4),
        padding=pairs(0, 1),
        ceil_mode=st.booleans(),
        count_padding=st.booleans(),
    ),
    st.sampled_from(["tanh", "sigmoid", "silu", "gelu", "layer_norm", "scale", "dropout"]),
)


@settings(max_examples=60)
@given(
    layers=st.lists(LAYER, min_size=1, max_size=4),
    shape=st.tuples(st.sampled_from([1, 3, 7]), st.integers(3, 19), st.integers(3, 16)),
    batch=st.sampled_from([1, 3, 17]),
    samples=st.integers(1, 19),
    threads=st.sampled_from([1, 5]),
)
def test_it_agrees_with_the_reference_on_random_shapes(instruction_sets, layers, shape, batch, samples, threads):
    try:
        problem = Problem([conv(18, 2), *layers], shape, batch=batch, samples=samples, crop=2, flip=True, cutout=2)
    except Error:
        reject()
    problem.assert_agrees_with_the_reference(partial(ChannelsLastBackend, threads))


@pytest.mark.parametrize("name", NETWORKS)
def test_threads_and_instruction_sets_do_not_change_the_bits(instruction_sets, name):
    fused_multiply_add = [own for own in instruction_sets if own != "portable"] or ["portable"]
    problem = network(name)
    backends = [partial(ChannelsLastBackend, threads, own) for own in fused_multiply_add for threads in (1, 2, 64)]
    assert len({problem.trained(own, AdamW()).tobytes() + problem.score(own)[0].tobytes() for own in backends}) == 1


@pytest.mark.parametrize("name", NETWORKS)
def test_an_images_scores_do_not_depend_on_its_batch(instruction_sets, name):
    alone, together = (network(name, batch=batch).score(ChannelsLastBackend)[0] for batch in (1, 4))
    assert np.array_equal(alone, together)


@pytest.mark.parametrize("name", NETWORKS)
def test_what_an_earlier_task_left_in_the_buffers_changes_nothing(instruction_sets, monkeypatch, name):
    problem, spoilt = network(name), memory.aligned_zeros(2**26, "uint8")
    expected = problem.trained(ChannelsLastBackend, AdamW())
    spoilt[:] = 255  # NaN
    monkeypatch.setattr(memory, "LEAST_KEPT", 0)
    monkeypatch.setattr(memory, "_spare", [spoilt])
    assert np.array_equal(problem.trained(ChannelsLastBackend, AdamW()), expected)
    assert (spoilt != 255).any()
    assert memory._spare[0] is spoilt


def test_weights_that_change_are_packed_again(instruction_sets):
    problem = network("resnet")
    executor, other = problem.executor(ChannelsLastBackend), problem.at(problem.weights * 0.5)
    list(executor.score(other, [problem.block]))
    [(_, scores, _)] = executor.score(problem.values, [problem.block])
    assert np.array_equal(scores, problem.score(ChannelsLastBackend)[0])


def rounding_problem(layer):
    """Whole numbers of 1/64 reach its layer, so that no back end's last bit decides how they are rounded."""
    problem = Problem([conv(37, 1), layer], (3, 21, 19), batch=3, samples=4)
    problem.inputs = problem.inputs.changed(mean=(128,) * 3, deviation=(64,) * 3)
    problem.weights[:] = np.rint(problem.weights * 2**10) / 2**10
    return problem


@pytest.mark.parametrize("layer", [conv(70, 1), conv(18, 5, padding=2), conv(33, 3, stride=2)], ids=str)
def test_bfloat16_rounds_what_convolutions_multiply(channels_last, layer):
    problem, rounding = rounding_problem(layer), partial(NumpyBackend, real="float64", precision="bfloat16")
    ours = partial(channels_last, precision="bfloat16")
    assert_close(problem.score(ours)[0], problem.score(rounding)[0])
    gradients = (problem.by_parameter(problem.gradient(own))[:4:2] for own in (ours, rounding, reference))
    for actual, rounded, exact in zip(*gradients, strict=True):
        assert np.linalg.norm(actual - rounded) < 0.1 * np.linalg.norm(exact - rounded)


def test_bfloat16_gives_the_same_bits_with_and_without_the_instruction(instruction_sets):
    fused_multiply_add = [own for own in instruction_sets if own != "portable"] or ["portable"]
    ways = [(own, Arithmetic.EMULATED, threads) for own in fused_multiply_add for threads in (1, 7)]
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        ways.append(("avx512", Arithmetic.DOT, 2))
    backends = [partial(ChannelsLastBackend, threads, own, arithmetic=how) for own, how, threads in ways]
    assert len({network("resnet").trained(own, AdamW()).tobytes() for own in backends}) == 1
