"""The native back end's layout for photographs."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from cnn_mr import Error
from cnn_mr.backends.native import memory
from cnn_mr.backends.native.channels_last import ChannelsLastBackend
from cnn_mr.backends.native.channels_last.calls import Denormalise, Expand, UnfoldGradient
from cnn_mr.backends.native.channels_last.sweep import Sweep
from cnn_mr.graph.calls import unfused
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.runtime.pipeline.allocation import units
from cnn_mr.runtime.pipeline.engine import Layout
from cnn_mr.training.optimizers import AdamW, Sgd
from tests.backends.problem import Problem, assert_close, conv, dense, pool, reference
from tests.backends.test_operations import pairs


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


@pytest.fixture(params=["avx512", "avx2", "neon", "portable"])
def channels_last(request, instruction_sets):
    if request.param not in instruction_sets:
        pytest.skip(f"this processor has no {request.param}")
    return partial(ChannelsLastBackend, instruction_set=request.param)


@pytest.mark.parametrize("frozen_statistics", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_it_agrees_with_the_reference_on_each_family(channels_last, name, frozen_statistics):
    network(name, frozen_statistics=frozen_statistics).assert_agrees_with_the_reference(channels_last)


@pytest.mark.parametrize("freeze", [None, "conv1"])
@pytest.mark.parametrize("name", ["resnet", "mobile", "convnext"])
def test_training_folds_fixed_normalisations_and_takes_the_same_step(channels_last, name, freeze):
    problem = network(name, frozen_statistics=True, freeze=freeze)
    program = Plan(problem.graph, problem.loss, 3, 1).program(Goal.TRAIN, passes=channels_last().compiled)
    steps = Counter(map(type, unfused(program)))
    assert steps[UnfoldGradient] > 0
    assert freeze or not steps[Denormalise]
    (loss, gradient), expected = (problem.first_step(side, problem.weights) for side in (channels_last, reference))
    assert_close(loss, expected[0])
    for actual, exact in zip(problem.by_parameter(gradient), problem.by_parameter(expected[1]), strict=True):
        assert np.abs(exact).max() > 1e-5
        np.testing.assert_allclose(actual, exact, rtol=0, atol=1e-4 * np.abs(exact).max() + 2e-7)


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


@settings(max_examples=40)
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
    fused_multiply_add = [kernels for kernels in instruction_sets if kernels != "portable"] or ["portable"]
    problem = network(name)
    backends = [
        partial(ChannelsLastBackend, threads, kernels) for kernels in fused_multiply_add for threads in (1, 2, 64)
    ]
    assert len({problem.trained(side, AdamW()).tobytes() + problem.score(side)[0].tobytes() for side in backends}) == 1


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


def test_a_back_end_that_has_scored_hands_on_its_buffers_at_once(instruction_sets, monkeypatch):
    monkeypatch.setattr(memory, "LEAST_KEPT", 0)
    monkeypatch.setattr(memory, "_spare", [])
    network("resnet").score(ChannelsLastBackend)
    assert len(memory._spare) == 1


def test_an_expansion_that_is_also_added_to_its_depthwise_layer_is_right_in_every_band(instruction_sets):
    layers = [conv(8, 3, padding=1), conv(32, 1), "batch_norm", {"type": "relu", "id": "a"}, depthwise(32, 3)]
    layers += [{"type": "batch_norm", "id": "b"}, {"type": "add", "from": ["b", "a"]}, conv(8, 1)]
    problem = Problem(layers, (3, 64, 64), batch=2, samples=2)
    assert_close(problem.score(ChannelsLastBackend)[0], problem.score(reference)[0])


@pytest.mark.parametrize(("between", "overwrites"), [([], False), ([conv(32, 3, padding=1), "tanh"], True)])
def test_a_sum_overwrites_its_shortcut_unless_a_window_still_reads_that(instruction_sets, between, overwrites):
    layers = [conv(32, 3, padding=1), {"type": "tanh", "id": "a"}, *between, conv(32, 3, padding=1, id="b")]
    problem = Problem([*layers, {"type": "add", "from": ["b", "a"]}, conv(8, 3)], (3, 64, 64), batch=2, samples=2)
    program = Plan(problem.graph, problem.loss, 2, 1).program(Goal.PREDICT, passes=ChannelsLastBackend().compiled)
    [added] = (step for step in unfused(program) if vars(step).get("addend"))
    assert (added.y.buffer == added.addend.buffer) == overwrites
    assert_close(problem.score(ChannelsLastBackend)[0], problem.score(reference)[0])


def test_weights_that_change_are_packed_again(instruction_sets):
    problem = network("resnet")
    executor, other = problem.executor(ChannelsLastBackend), problem.at(problem.weights * 0.5)
    list(executor.score(other, [problem.block]))
    [(_, scores, _)] = executor.score(problem.values, [problem.block])
    assert np.array_equal(scores, problem.score(ChannelsLastBackend)[0])


@pytest.mark.parametrize("name", ["resnet", "mobile", "convnext", "folded"])
def test_stages_keep_its_scores_and_train_as_the_reference_does(instruction_sets, name):
    problem = network("mobile", samples=8, frozen_statistics=True) if name == "folded" else network(name, samples=8)
    expected = problem.score(ChannelsLastBackend)[0]
    problem.layout = Layout([unit.start for unit in units(problem.graph)[1 :: 1 + 2 * (name == "folded")]])
    assert np.array_equal(problem.score(ChannelsLastBackend)[0], expected)
    moved = (
        problem.trained(side, Sgd(learning_rate=0.01)) - problem.weights for side in (ChannelsLastBackend, reference)
    )
    assert_close(*moved, 1e-3)


def test_a_mobile_network_stores_few_of_its_tensors(instruction_sets):
    problem, passes = network("mobile", shape=(3, 64, 64)), ChannelsLastBackend().compiled
    plan = Plan(problem.graph, problem.loss, 16, 1)

    def values(program):
        return sum(tensor.shape.size for tensor in {y for call in program for y in call.outputs() if y.shape.area > 1})

    for goal in (Goal.TRAIN, Goal.PREDICT):
        assert values(plan.program(goal, passes=passes)) < 0.5 * values(plan.program(goal))
    assert any(isinstance(step, Expand) for step in unfused(plan.program(Goal.PREDICT, passes=passes)))


def test_every_sweep_of_a_wide_network_has_work_for_most_of_64_threads(instruction_sets):
    stages = [{"type": "residual", "channels": channels, "stride": 2} for channels in (64, 128, 256, 512)]
    problem = Problem([conv(64, 7, stride=2, padding=3), *stages, "global_average_pool"], (3, 224, 224), samples=1)
    program = Plan(problem.graph, problem.loss, 32, 1).program(Goal.TRAIN, passes=ChannelsLastBackend(64).compiled)
    assert min(len(call.tiling.tasks) for call in program if isinstance(call, Sweep)) >= 56
