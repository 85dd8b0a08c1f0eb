"""Upsampling, the loss for masks and each pixel's class."""

from functools import partial

import numpy as np
import pytest

from cnn_mr.backends.native import NativeBackend, channels_last
from cnn_mr.backends.native.channels_last import ChannelsLastBackend
from cnn_mr.backends.native.channels_last.calls import Affine, Enlarge, FromLanes, NormalisePixels, ToLanes
from cnn_mr.backends.native.channels_last.sweep import Band
from cnn_mr.graph.calls import unfused
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import PixelCrossEntropy
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Shape
from cnn_mr.runtime.executor import Executor
from cnn_mr.runtime.pipeline.engine import Layout
from cnn_mr.training.optimizers import AdamW, Sgd
from tests.backends.problem import LAYERS, Problem, assert_close, conv, pool, reference

WITH_DICE = PixelCrossEntropy(alpha="root", dice=0.7)
PYRAMID = [
    *[conv(6, 3, stride=2, padding=1), "batch_norm", {"type": "tanh", "id": "fine"}, conv(7, 3, stride=2, padding=1)],
    *[conv(18, 1), "layer_norm", {"type": "upsample", "id": "above"}],
    *[conv(18, 1, **{"from": "fine"}), {"type": "layer_norm", "id": "beside"}],
    *[{"type": "add", "from": ["above", "beside"]}, conv(18, 3, padding=1), "layer_norm", "tanh"],
]
U_NET = [
    *[conv(3, 3, padding=1), {"type": "tanh", "id": "skip"}, pool("average", 2), conv(17, 3, padding=1), "batch_norm"],
    *[{"type": "upsample", "mode": "nearest"}, conv(4, 3, padding=1, id="up")],
    *[{"type": "concat", "from": ["skip", "up", "input"]}, conv(2, 3, padding=1), "tanh"],
]


def network(layers, **keys):
    return Problem(layers, **{"shape": (3, 20, 36), "loss": WITH_DICE, "batch": 3, "samples": 5} | keys)


@pytest.mark.parametrize(
    ("loss", "factor", "sides"),
    [(WITH_DICE, 4, (3, 17)), (PixelCrossEntropy(alpha=(1, 0.2, 3)), 1, (2, 5))],
    ids=["dice", "plain"],
)
def test_the_loss_gradient_matches_numeric_differences(backend, loss, factor, sides):
    problem = Problem([conv(2, factor, stride=factor)], (2, *(factor * side for side in sides)), loss=loss)
    problem.assert_gradient_matches_differences(backend)
    problem.assert_agrees_with_the_reference(backend)


@pytest.mark.parametrize("layout", [NativeBackend, ChannelsLastBackend])
@pytest.mark.parametrize(("factor", "sides"), [(3, (2, 16)), (2, (1, 1)), (8, (1, 2)), (5, (6, 1))])
def test_native_kernels_agree_with_the_reference_at_any_factor(instruction_sets, layout, factor, sides):
    layers = [conv(18, 1, stride=factor), {"type": "upsample", "factor": factor}, pool("average", factor)]
    problem = network(layers, shape=(1, *(factor * side for side in sides)), classes=19, batch=17, samples=18)
    problem.assert_agrees_with_the_reference(partial(layout, 3))


@pytest.mark.parametrize("layers", [PYRAMID, U_NET], ids=["pyramid", "u-net"])
def test_whole_networks_agree_with_the_reference_and_are_never_transposed(instruction_sets, layers):
    problem = network(layers, classes=2)
    backend = partial(NativeBackend().suited_to, "float32", problem.graph)
    problem.assert_agrees_with_the_reference(backend)
    for goal in Goal:
        program = Plan(problem.graph, problem.loss, 1, 1).program(goal, passes=backend().compiled)
        assert not any(isinstance(call, ToLanes | FromLanes) for call in program)


@pytest.mark.parametrize("sides", [(2, 2), (2, 8), (6, 6)])
def test_one_tiny_window_agrees_with_the_reference(instruction_sets, sides):
    """Its smallest map is one pixel, one row, or less than one of Winograd's tiles."""
    layers = [conv(16, 2, stride=2), conv(16, 3, padding=1), "upsample"]
    network(layers, shape=(3, *sides), batch=1, samples=1).assert_agrees_with_the_reference(ChannelsLastBackend)


def test_an_enlarged_map_is_added_in_its_neighbours_sweep_and_never_stored(instruction_sets):
    problem = network(PYRAMID)
    program = Plan(problem.graph, problem.loss, 1, 1).program(Goal.TRAIN, passes=ChannelsLastBackend().compiled)
    [steps] = [call.parts() for call in program if any(isinstance(step, Enlarge) for step in unfused([call]))]
    assert list(map(type, steps))[-3:] == [NormalisePixels, Enlarge, Affine]
    assert isinstance(steps[-2].y, Band)


def test_threads_instruction_sets_and_batches_do_not_change_the_bits(instruction_sets):
    fused_multiply_add = [kernels for kernels in instruction_sets if kernels != "portable"] or ["portable"]
    backends = [partial(ChannelsLastBackend, *way) for way in zip((1, 7), fused_multiply_add * 2, strict=False)]
    problem = network(PYRAMID)
    assert len({problem.trained(backend, AdamW()).tobytes() for backend in backends}) == 1
    scored = [network(PYRAMID, batch=batch).score(backend) for batch, backend in zip((1, 4), backends, strict=True)]
    assert len({(classes.tobytes(), loss) for classes, loss in scored}) == 1


def test_of_equal_scores_the_first_class_is_taken(backend):
    problem = Problem([conv(2, 4, stride=4)], (2, 12, 68), loss=WITH_DICE)
    named = problem.graph.named(problem.values)
    for name in ("conv2/weight", "conv2/bias"):
        named[name][:] = 0
    named["conv2/bias"][1:] = 0.3
    unlabelled = problem.block._replace(labels=np.zeros(problem.samples, np.int32))
    [(_, classes, _)] = problem.executor(backend).score(problem.values, [unlabelled], labelled=False)
    assert (classes.dtype, classes.shape, np.unique(classes).tolist()) == (np.uint8, (7, 12, 68), [1])


def test_the_loss_is_right_for_huge_scores_and_shows_nan(backend):
    problem = Problem([conv(2, 4, stride=4)], (2, 12, 68), loss=WITH_DICE)
    problem.weights *= 100
    assert_close(problem.score(backend)[1], problem.score(reference)[1], 1e-4)
    assert np.isfinite(problem.gradient(backend)).all()
    problem.weights[-1] = np.nan
    assert np.isnan(problem.score(backend)[1])


@pytest.mark.unsanitized("its layers take long to compile, and the other tests have the same kernels for masks")
def test_a_gpu_takes_the_same_steps_with_a_batch_in_parts(cuda):
    """Its masks have more than one strip."""
    problem = Problem([conv(2, 4, stride=4)], (2, 64, 68), loss=WITH_DICE, batch=3, samples=4)
    expected = problem.trained(reference, Sgd()) - problem.weights
    problem.parts = 2
    assert_close(problem.trained(cuda, Sgd()) - problem.weights, expected, 1e-4)
    assert_close(problem.score(cuda)[1], problem.score(reference)[1])


def test_bfloat16_stays_near_float32(instruction_sets):
    problem = network(PYRAMID)
    rounded, exact = problem.gradient(partial(ChannelsLastBackend, precision="bfloat16")), problem.gradient(reference)
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.02


def test_stages_keep_the_classes_and_train_as_the_reference_does(instruction_sets):
    problem = network(PYRAMID, batch=4, samples=7)
    expected = problem.score(ChannelsLastBackend)[0]
    problem.layout = Layout([3, problem.graph.cuts()[-1]], micro_batches=2)
    assert np.array_equal(problem.score(ChannelsLastBackend)[0], expected)
    moved = (problem.trained(side, Sgd()) - problem.weights for side in (ChannelsLastBackend, reference))
    assert_close(*moved, 1e-3)


def test_a_trunk_still_gives_features():
    problem = network(PYRAMID)
    trunk, _ = problem.graph.halves(3)
    executor = Executor(reference(), trunk, problem.loss, problem.inputs, problem.batch, problem.samples)
    [(_, features, _)] = executor.score(trunk.flat(problem.graph.named(problem.values)), [problem.block], False)
    assert features.shape == (5, 6, 10 * 18)
    assert 0 < np.abs(features).max() < 1


def test_a_large_picture_keeps_neither_packed_weights_nor_wide_maps_and_gets_the_same_bits(
    instruction_sets, monkeypatch
):
    problem = Problem([conv(9, 2), conv(36, 1), "gelu", conv(9, 1)], (3, 19, 6))
    expected = problem.score(ChannelsLastBackend)[0]
    monkeypatch.setattr(channels_last, "PIXELS_TO_PACK_AGAIN", 0)
    monkeypatch.setattr(channels_last.expansions, "LEAST_VALUES_BETWEEN_POINTWISE", 0)
    assert np.array_equal(problem.score(partial(ChannelsLastBackend, 2))[0], expected)
    program = Plan(problem.graph, problem.loss, 1, 1).program(Goal.PREDICT, passes=ChannelsLastBackend().compiled)
    outputs = [y for call in program for y in call.outputs()]
    assert all(y.shape[:2] != (36, 18) for y in outputs)
    assert sum(y.name.startswith("filters") and y.shared is not None for y in outputs) == 3


def test_one_large_picture_takes_the_memory_of_one(instruction_sets):
    layers = [conv(16, 3, padding=1), "relu", conv("classes", 1)]
    graph = Graph(LAYERS.validate_python(layers), Shape(3, 1280, 1280), 2)
    backend = NativeBackend().suited_to("float32", graph)
    backend.bind(Plan(graph, PixelCrossEntropy(alpha=(1, 1)), 1, 1).program(Goal.PREDICT, passes=backend.compiled))
    assert sum(array.nbytes for array in backend._arrays.values()) < 3 * 4 * 16 * 1280**2
