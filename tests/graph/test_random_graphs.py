"""Graphs that nobody has drawn: any wiring, any part frozen, on every back end and in a pipeline."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cnn_mr.backends import NativeBackend
from cnn_mr.graph import plan
from cnn_mr.runtime.pipeline.allocation import units
from cnn_mr.runtime.pipeline.engine import Layout
from cnn_mr.runtime.pipeline.schedule import INTERMITTENT
from cnn_mr.training.optimizers import Sgd
from tests.backends.problem import Problem, conv, reference

SHAPE = 2, 4, 3
SAME_SHAPE = [{"type": kind} for kind in ("relu", "relu", "tanh", "sigmoid", "batch_norm", "batch_norm", "dropout")]
SAME_SHAPE += [{"type": kind} for kind in ("silu", "gelu", "scale", "stochastic_depth")]
SAME_SHAPE += [{"type": "max_pool", "size": 1}, {"type": "layer_norm", "epsilon": 0.1}]
RELU_BRANCH = [conv(2, 1, id="a"), conv(2, 1), {"type": "relu", "id": "b"}, {"type": "add", "from": ["a", "b"]}]


@st.composite
def graphs(draw):
    """Every layer keeps the height and width. Those that nothing reads are concatenated at the end."""
    channels, layers = {"input": SHAPE[0]}, []
    for number in range(draw(st.integers(2, 9))):
        first, kind = draw(st.sampled_from(list(channels)[::-1])), draw(st.integers(0, 7))
        sources, count = [first], channels[first]
        if kind < 2:
            count = draw(st.integers(2, 3))
            layer = conv(count, draw(st.sampled_from([1, 3])), padding="same", bias=draw(st.booleans()))
        elif kind < 5:
            layer = draw(st.sampled_from(SAME_SHAPE))
        else:
            layer = {"type": ("add", "concat", "multiply")[kind - 5]}
            fitting = [name for name in channels if kind == 6 or channels[name] == count]
            sources += draw(st.lists(st.sampled_from(fitting[::-1]), min_size=1, max_size=1 if kind == 7 else 2))
            count = sum(map(channels.get, sources)) if kind == 6 else count
        channels[f"n{number}"] = count
        layers.append(layer | {"id": f"n{number}", "from": sources})
    unread = [layer["id"] for layer in layers if not any(layer["id"] in other["from"] for other in layers)]
    return {
        "layers": layers + [{"type": "concat", "from": unread}] * (len(unread) > 1),
        "freeze": draw(st.none() | st.sampled_from(list(channels)[1:])),
        "frozen_statistics": draw(st.booleans()),
    }


def problem_of(graph):
    return Problem(shape=SHAPE, batch=3, samples=5, **graph)


@settings(max_examples=50)
@given(graphs())
@example({"layers": RELU_BRANCH})
def test_gradient_matches_finite_differences(graph):
    problem_of(graph).assert_gradient_matches_differences(reference, entries=2)


@given(graphs())
def test_back_ends_agree(backend, graph):
    problem_of(graph).assert_agrees_with_the_reference(backend)


@settings(max_examples=40)
@given(graphs())
def test_fusion_and_shared_buffers_change_no_bit(instruction_sets, monkeypatch, graph):
    problem = problem_of(graph)
    expected = problem.trained(NativeBackend, Sgd()), problem.score(NativeBackend)[0]
    with monkeypatch.context() as patch:
        patch.setattr(plan, "fuse", list)
        patch.setattr(plan, "assign_buffers", list)
        assert np.array_equal(problem.trained(NativeBackend, Sgd()), expected[0])
        assert np.array_equal(problem.score(NativeBackend)[0], expected[1])


@settings(max_examples=40)
@given(graphs())
def test_a_pipeline_with_every_cut_changes_no_bit(graph):
    problem = problem_of(graph)
    expected = problem.gradient(reference), problem.trained(reference, Sgd())
    problem.layout = Layout([unit.start for unit in units(problem.graph)[1:]], 1, INTERMITTENT)
    assert np.array_equal(problem.gradient(reference), expected[0])
    assert np.array_equal(problem.trained(reference, Sgd()), expected[1])
