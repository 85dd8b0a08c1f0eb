import math
import threading
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cnn_mr.backends import CudaBackend, NativeBackend
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Vector
from cnn_mr.runtime.pipeline.allocation import units
from cnn_mr.runtime.pipeline.engine import Layout
from cnn_mr.runtime.pipeline.schedule import CONTINUOUS, INTERMITTENT, Schedule
from cnn_mr.runtime.update import Update
from cnn_mr.training.optimizers import AdamW, Sgd
from tests.backends import cuda_shim
from tests.backends.problem import Problem, assert_close, conv, dense, reference

DROPOUT = {"type": "dropout", "rate": 0.3}
PLAIN = ["average_pool", conv(3, 3, padding=1), "tanh", DROPOUT, "max_pool", dense(5), "tanh"]
DEEP = [conv(3, 3), "batch_norm", "relu", {"type": "residual", "channels": 3, "blocks": 2}, DROPOUT]
GPIPE = Schedule(drains=True, alternates=False)


def every_cut(problem):
    return [unit.start for unit in units(problem.graph)[1:]]


def test_forward_passes_and_exact_gradients_keep_their_bits(backend):
    def results(problem):
        measurer = problem.executor(backend)
        measurer.measure(problem.values, [problem.block] * 4)
        return [*problem.score(backend), problem.gradient(backend), measurer.moments()]

    problem = Problem([conv(3, 3), "batch_norm", "relu", {"type": "residual", "channels": 3}], batch=2, samples=11)
    expected = results(problem)
    problem.layout = Layout(every_cut(problem))
    for actual, wanted in zip(results(problem), expected, strict=True):
        assert np.array_equal(actual, wanted)


def test_intermittent_training_is_unpipelined_training(backend):
    problem = Problem(PLAIN, batch=6, samples=15)
    expected = problem.trained(reference, Sgd(learning_rate=0.3))
    problem.layout = Layout(every_cut(problem)[::2], 3, INTERMITTENT)
    assert_close(problem.trained(backend, Sgd(learning_rate=0.3)), expected)


@given(st.data(), st.sampled_from([1, 2, 3, 6]), st.sampled_from([INTERMITTENT, GPIPE]), st.integers(1, 20))
def test_any_cut_and_any_last_batch_give_the_unpipelined_weights(data, micro_batches, schedule, samples):
    problem = Problem(PLAIN, batch=6, samples=samples)
    expected = problem.trained(reference, AdamW(learning_rate=0.01))
    cuts = sorted(data.draw(st.sets(st.sampled_from(every_cut(problem)), min_size=1)))
    problem.layout = Layout(cuts, micro_batches, schedule)
    assert_close(problem.trained(reference, AdamW(learning_rate=0.01)), expected, 1e-9)


def test_each_micro_batch_is_normalised_on_its_own():
    problem = Problem(DEEP, batch=4, samples=4)
    expected = sum(problem.gradient_of(reference, problem.weights, slice(at, at + 2)) for at in (0, 2)) / 4
    problem.layout = Layout(every_cut(problem), 2, INTERMITTENT)
    assert_close(problem.first_step(reference, problem.weights)[1], expected, 1e-6)


@pytest.mark.parametrize("micro_batches", [1, 2])
def test_continuous_training_is_as_stale_as_its_schedule_says(backend, micro_batches):
    """Stage k of K begins micro-batch m once m − (K − k) has gone back, and goes back with the same weights."""
    problem = Problem([dense(6), "tanh", DROPOUT, dense(5), "tanh"], batch=4, samples=7)
    graph, size, learning_rate = problem.graph, 4 // micro_batches, 0.5
    cuts, versions = [2, 5], [problem.weights.astype(np.float64)]
    parts = [graph.span(graph.weights, nodes) for nodes in (range(2), range(2, 5), range(5, 6))]
    pieces = [slice(at, at + size) for at in range(0, 7, size)] * 2
    for first, factor in zip(range(0, len(pieces), micro_batches), np.linspace(1, 0.5, 4), strict=True):
        total = 0
        for m in range(first, first + micro_batches):
            seen = [versions[max(0, m - (3 - k) + 1) // micro_batches][part] for k, part in enumerate(parts)]
            total += problem.gradient_of(reference, np.concatenate(seen), pieces[m])
        versions.append(versions[-1] - learning_rate * factor * total / (3 if pieces[first].start else 4))

    unpipelined = problem.trained(reference, Sgd(learning_rate=learning_rate, momentum=0))
    problem.layout = Layout(cuts, micro_batches, CONTINUOUS)
    assert_close(problem.trained(backend, Sgd(learning_rate=learning_rate, momentum=0)), versions[-1])
    assert np.abs(unpipelined - versions[-1]).max() > 1e-2


def test_timing_and_threads_change_no_bit(instruction_sets):
    problem = Problem(DEEP, batch=32, samples=200)
    problem.layout = Layout(every_cut(problem)[1::2], 2)
    results = [problem.trained(lambda n=threads: NativeBackend(n), AdamW()) for threads in (1, 1, 1, 2)]
    assert len({weights.tobytes() for weights in results}) == 1


def test_a_stage_holds_only_its_own_weights_and_allocates_nothing_as_it_goes():
    made = []

    class Watched(type(reference())):
        def __init__(self, **_):
            super().__init__()
            made.append(self)

    problem = Problem([dense(20)], layout=Layout([1], 2))
    for blocks in (1, 5):
        problem.executor(Watched).train(problem.values, [problem.block] * blocks, Update(Sgd()), np.ones(2 * blocks))
    held = [set(backend._arrays) for backend in made]
    sizes = [
        {array.size for array in memory if isinstance(array, Vector) and "weights" in array.name} for memory in held
    ]
    assert sizes[:2] == [{85 * 20}, {21 * 3}]
    assert held[:2] == held[2:]


@pytest.mark.parametrize("failing", [0, 1, 2])
@pytest.mark.parametrize("training", [True, False])
def test_an_error_in_one_stage_stops_them_all_with_that_error(failing, training):
    class Failing(type(reference())):
        number = copies = 0

        def for_stage(self, number):
            other = Failing()
            other.number = number
            return other

        def copy(self, *arguments):
            self.copies += 1
            if (self.number, self.copies) == (failing, 9):
                raise Error("this one")
            super().copy(*arguments)

    problem, before = Problem([dense(4), dense(4)], layout=Layout([1, 2], 2)), set(threading.enumerate())
    executor, blocks = problem.executor(Failing), [problem.block] * 50
    work = partial(executor.train, update=Update(Sgd()), factors=np.ones(100)) if training else executor.measure
    with pytest.raises(Error, match="this one"):
        work(problem.values, blocks)
    assert set(threading.enumerate()) <= before


def test_the_stages_end_when_the_caller_leaves():
    def interrupted():
        yield from [problem.block] * 4
        raise KeyboardInterrupt

    problem, before = Problem([dense(4)], layout=Layout([1])), set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        problem.executor(reference).differentiate(problem.values, interrupted())
    next(problem.executor(reference).score(problem.values, [problem.block] * 9))
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("stages", "micro_batches"), [(2, 2), (3, 6), (4, 1)])
@pytest.mark.parametrize("schedule", [CONTINUOUS, INTERMITTENT, GPIPE])
def test_the_activity_has_every_pass_in_order(schedule, stages, micro_batches):
    problem = Problem([dense(4)] * 3, batch=6, samples=12, layout=Layout(range(1, stages), micro_batches, schedule))
    executor = problem.executor(reference)
    executor.train(problem.values, [problem.block], Update(Sgd()), np.ones(2))
    busy, timeline = executor.activity()
    spans = {span[:3]: span for span in timeline}
    assert len(spans) == stages * (4 * micro_batches + 2)
    assert all(0 < share <= 1 for share in busy)
    for m in range(2 * micro_batches):
        way = [(k, "forward", m) for k in range(stages)] + [(k, "backward", m) for k in reversed(range(stages))]
        assert sorted(way, key=lambda step: spans[step].end) == way
    drained = spans[0, "backward", micro_batches - 1].end <= spans[0, "forward", micro_batches].start
    assert drained == schedule.drains


def test_stages_take_a_gpu_each_and_wait_for_each_other(instruction_sets, monkeypatch):
    problem = Problem([dense(4)], layout=Layout([1], 2, INTERMITTENT))
    expected = problem.trained(reference, Sgd())
    cuda_shim.install(monkeypatch, gpus=[f"{id(problem)} {name}" for name in "ab"])
    assert [stage.describe()[-1] for stage in (CudaBackend(), CudaBackend().for_stage(1))] == ["a", "b"]
    assert_close(problem.trained(CudaBackend, Sgd()), expected)
    monkeypatch.setattr(CudaBackend, "wait_for", lambda *_: None)
    assert not math.isclose(problem.trained(CudaBackend, Sgd())[0], expected[0], rel_tol=1e-4)
