"""Recurrent layers and the losses over steps, on every back end."""

import itertools
import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from cnn_mr.backends import CudaBackend, NativeBackend
from cnn_mr.backends.cuda.launch import AHEAD, MAIN, Wait
from cnn_mr.backends.cuda.overlaps import AroundRecurrence
from cnn_mr.backends.numpy.kernels import recurrence
from cnn_mr.graph.losses import CrossEntropy, Ctc, Focal, LossCall, SquaredError
from cnn_mr.graph.ops.recurrent import Cell
from cnn_mr.graph.tensors import Shape, Tensor, Vector
from cnn_mr.runtime.pipeline.stage_plan import _Send
from cnn_mr.training.optimizers import AdamW
from tests.backends.problem import Problem, assert_close, conv, reference

RECURRENT = [
    {"type": "rnn", "units": 3, "along": "rows", "output": "last"},
    {"type": "gru", "units": 5, "bidirectional": True, "output": "last"},
    {"type": "lru", "units": 4, "bidirectional": True, "rank": 2, "input_rank": 3},
]


@pytest.mark.parametrize("layer", RECURRENT, ids=lambda layer: layer["type"])
def test_back_propagation_through_time_matches_numeric_differences(backend, layer):
    problem = Problem([conv(2, 1), layer], shape=(2, 4, 5))
    problem.assert_gradient_matches_differences(backend)
    problem.assert_agrees_with_the_reference(backend)


@pytest.mark.parametrize("loss", [CrossEntropy(label_smoothing=0.1), SquaredError(), Focal(), Ctc()], ids=repr)
def test_losses_over_steps_match_numeric_differences(backend, loss):
    problem = Problem([], loss=loss, stepwise=True)
    problem.assert_gradient_matches_differences(backend)
    problem.assert_agrees_with_the_reference(backend)


def stacked(**options):
    """Long enough to be overlapped on a GPU, and wide enough for the native kernels' gradient over steps."""
    layers = [{"type": "lru", "units": 33}, {"type": "gru", "units": 11, "rank": 4}]
    return Problem(layers, shape=(2, 2, 17), loss=Ctc(), stepwise=True, **{"batch": 3, "samples": 3} | options)


def test_back_ends_agree_on_stacked_layers(backend):
    stacked().assert_agrees_with_the_reference(backend)


def test_threads_and_instruction_sets_do_not_change_the_bits(instruction_sets):
    fused_multiply_add = [name for name in instruction_sets if name != "portable"] or ["portable"]
    backends = [partial(NativeBackend, threads, name) for name in fused_multiply_add for threads in (1, 2, 5)]
    problem = stacked(batch=37, samples=50)
    assert len({problem.trained(backend, AdamW()).tobytes() for backend in backends}) == 1
    problem.assert_agrees_with_the_reference(NativeBackend)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_gpu_works_beside_the_recurrence_and_the_shim_exposes_a_missing_wait(shim, monkeypatch, reverse):
    cupy = shim(reverse=reverse)
    problem = stacked(batch=6, samples=6)
    problem.parts = 2
    assert_close(problem.gradient(CudaBackend), problem.gradient(reference))
    assert cupy.counts["choices of branch"] > 4

    # The recurrence no longer waits for its projections, though the graph's end still does.
    launches = AroundRecurrence.launches
    early = Wait(MAIN, AHEAD)
    monkeypatch.setattr(AroundRecurrence, "launches", lambda *given: sorted(launches(*given), key=early.__eq__))
    if not reverse:
        with pytest.raises(AssertionError, match="Not equal"):
            assert_close(problem.gradient(CudaBackend), problem.gradient(reference))


def by_enumeration(scores, text):
    """The loss and its derivative for [class][step] scores, from every path that there is."""
    classes, steps = scores.shape
    probabilities = np.exp(scores) / np.exp(scores).sum(axis=0)
    total, visits = 0, np.zeros_like(scores)
    for path in itertools.product(range(classes), repeat=steps):
        if [label for label, _ in itertools.groupby(path) if label != classes - 1] == text:
            total += (share := probabilities[path, range(steps)].prod())
            visits[path, range(steps)] += share
    return -math.log(total), probabilities - visits / total


@pytest.mark.parametrize("scale", [1, 30])
def test_ctc_equals_the_enumeration_of_all_paths(backend, scale):
    texts = [[], [0], [1, 0], [1, 1], [0, 1, 0], [0, 0, 1], [1, 1, 1], [0, 1, 0, 1, 0]]
    scores = scale * np.random.default_rng(0).standard_normal((len(texts), 3, 5))
    x, dx = (Tensor(name, len(texts), Shape(3, 1, 5)) for name in ("x", "dx"))
    cursor, labels, losses = Vector("cursor", 2, "int32"), Vector("labels", 40, "int32"), Vector("losses", len(texts))
    on = backend()
    on.write(cursor, np.array([0, len(texts)]))
    on.write(labels, np.array([text + [-1] * (5 - len(text)) for text in texts]))
    on.write_tensor(x, scores[:, :, None])
    plan = SimpleNamespace(cursor=cursor, gradient=None, graph=SimpleNamespace(input=x.shape))
    loss = Ctc().lower(LossCall(cursor, labels, x, dx, losses, mean=False), plan.graph)
    loss_alone, [read] = on.compiled(plan, [loss], [_Send(dx)])
    on.bind(loss_alone)(1)

    expected, gradients = zip(*map(by_enumeration, scores, texts), strict=True)
    assert_close(on.read(losses), expected, 1e-6)
    assert_close(on.read_tensor(read.tensor)[:, :, 0], gradients, 2e-6 * scale)


def test_the_lru_follows_its_formula():
    x, y, kept = np.array([[0.3, -1], [2, 0.5]]).reshape(1, 2, 1, 2), np.zeros((1, 1, 1, 2)), np.zeros((1, 2, 1, 2))
    start, u, b = np.zeros((1, 1, 1, 1)), 0.7, -0.2
    results = y, y.copy(), kept, y.copy()
    recurrence.recurrence_forward(x, np.array([u]), np.array([b]), start, *results, Cell.LRU, 0, 0, True)
    h = 0
    for gate, candidate in ((0.3, 2), (-1, 0.5)):
        f = 1 / (1 + math.exp(-(gate + u * h + b)))
        h = (1 - f) * h + f * math.tanh(candidate)
    assert y[0, 0, 0, 1] == pytest.approx(h)
