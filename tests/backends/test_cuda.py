"""What is particular to the GPU path. test_operations.py and test_cuda_kernels.py check its arithmetic."""

import multiprocessing
import re
import sys
import uuid

import numpy as np
import pytest

import cnn_mr
from cnn_mr.backends import Unavailable
from cnn_mr.backends.cuda import CudaBackend, device
from cnn_mr.backends.cuda.launch import Launch
from cnn_mr.backends.cuda.launches import memory_for
from cnn_mr.commands.opening import open_model
from cnn_mr.datasets import stream
from cnn_mr.graph.plan import Plan
from cnn_mr.mapreduce.jobs.probe import choose_backend
from cnn_mr.mapreduce.jobs.scoring import ScoringJob
from cnn_mr.mapreduce.runners.inline import InlineRunner
from cnn_mr.mapreduce.runners.local import LocalRunner
from cnn_mr.mapreduce.work import Needs, Work
from cnn_mr.runtime.update import Update
from cnn_mr.storage import Local
from cnn_mr.training.optimizers import AdamW
from tests.backends import cuda_shim
from tests.backends.problem import Problem, assert_close, conv, dense, reference
from tests.mapreduce.trials import runner_called
from tests.samples import recipe_with


@pytest.mark.parametrize("barrier", ["This stage's tiles are whole", "All tiles are free", "The results are whole"])
def test_the_shim_exposes_a_missing_barrier(shim, monkeypatch, barrier):
    cuda_shim.plant(monkeypatch, f"__syncthreads();  // {barrier}", "//")
    shim()
    with pytest.raises(AssertionError, match="Not equal"):
        Problem([dense(5)]).assert_agrees_with_the_reference(CudaBackend)


def test_the_shim_exposes_a_missing_wait_for_copies(shim, monkeypatch):
    cuda_shim.plant(monkeypatch, "wait_for_copies<T::kStages - 2>", "wait_for_copies<T::kStages - 1>")
    shim()
    with pytest.raises(AssertionError, match="Not equal"):
        Problem([dense(5)]).assert_agrees_with_the_reference(CudaBackend)


def test_the_shim_exposes_a_missing_wait_between_streams(shim, monkeypatch):
    wait = cuda_shim.Stream.wait_event
    monkeypatch.setattr(
        cuda_shim.Stream, "wait_event", lambda stream, event: event.follows is None or wait(stream, event)
    )
    shim()
    with pytest.raises(AssertionError, match="Not equal"):
        Problem([dense(5)]).assert_agrees_with_the_reference(CudaBackend)


def test_the_shim_refuses_arguments_of_the_wrong_type(shim):
    cupy = shim()
    kernel = device.current().kernels.of([Launch("accumulate", 1, 32, ())], 1)["accumulate"]
    with pytest.raises(AssertionError, match="accumulate"):
        kernel((1,), (32,), (cupy.empty(4, "float32"), cupy.empty(4, "float64"), np.int64(4)))


def test_a_step_is_one_graph_and_the_host_stays_a_block_ahead(shim):
    cupy, problem, queued = shim(), Problem([dense(5)], batch=4, samples=20), []
    for _ in problem.executor(CudaBackend).score(problem.values, [problem.block] * 3):
        queued.append((cupy.counts["graph launches"], device.current().compute.is_busy))
    assert queued == [(10, True), (15, True), (15, False)]
    assert not cupy.counts["waits"]


def test_bfloat16_needs_tensor_cores_that_have_it(shim):
    shim(capability=(7, 5))
    with pytest.raises(Unavailable, match=r"compute capability 7\.5, and bfloat16 needs 8\.0"):
        CudaBackend().suited_to("bfloat16")


@pytest.mark.parametrize("parts", [2, 3, 7])
def test_a_split_batch_takes_the_same_steps(cuda, parts):
    problem, optimizer = Problem([conv(3, 2), "tanh"], batch=7, samples=16), AdamW(epsilon=1e-3)
    expected = problem.trained(reference, optimizer) - problem.weights
    problem.parts = parts
    assert_close(problem.trained(CudaBackend, optimizer) - problem.weights, expected, 1e-4)
    problem.assert_agrees_with_the_reference(CudaBackend)


def test_each_part_of_a_split_batch_is_normalised_as_a_batch(cuda):
    layers = [conv(3, 2), "batch_norm", "tanh"]
    split, small = (Problem(layers, batch=batch, samples=11) for batch in (8, 4))
    split.parts = 2
    assert_close(split.gradient(CudaBackend), small.gradient(reference))


def train(dataset, folder, **options):
    recipe = recipe_with(folder.parent, local_sgd={"warm_start": 2, "epochs": 1, "inner": "sgd"})
    return cnn_mr.train(dataset, folder, recipe=recipe, **{"iterations": 1} | options)


def test_shards_stay_on_the_device_or_stream_to_the_same_bits(shim, few, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_BYTES", 32 * 14 * 14)
    roomy = shim()
    resident = train(few, tmp_path / "resident", iterations=2)
    crowded = shim(free=2**30)
    streamed = train(few, tmp_path / "streamed", iterations=2)
    assert (resident["backend"], resident["weights_sha256"]) == ("cuda", streamed["weights_sha256"])
    # Each shard's blocks go up once, and then as many with the pictures that are embedded for novelty.
    assert roomy.counts["pinned uploads"] == 2 * 3 * (2 + 1) < crowded.counts["pinned uploads"]
    modules = crowded.counts["modules"]
    train(few, tmp_path / "again")
    assert crowded.counts["modules"] == modules
    reference = train(few, tmp_path / "numpy", iterations=2, backend="numpy")
    assert resident["history"][-1]["validation_loss"] == pytest.approx(
        reference["history"][-1]["validation_loss"], 1e-4
    )


def test_a_small_gpu_splits_the_batch_and_the_run_keeps_that_split(shim, few, tmp_path, caplog):
    shim(free=0, total=300_000)
    train(few, tmp_path / "run")
    assert "each batch in 2 parts" in caplog.text
    cupy = shim()
    train(few, tmp_path / "run", iterations=2, resume=True)
    assert max(map(int, re.findall(r"Geometry<(\d+),", "".join(cupy.sources)))) == 16
    assert cupy.counts["graph launches"]


@pytest.mark.parametrize(
    ("gpus", "gigabytes", "stages", "room"), [("0", 1, 1, 1), ("0", 4, 1, 5), ("01", 1, 1, 2), ("0123", 1, 2, 2)]
)
def test_no_more_workers_start_than_fit_into_the_gpus(shim, finished_run, monkeypatch, gpus, gigabytes, stages, room):
    shim(gpus=gpus, total=gigabytes * 2**30)
    for name, plenty in {"usable_cores": 64, "usable_memory": 2**40}.items():
        monkeypatch.setattr(f"cnn_mr.mapreduce.runners.local.{name}", lambda plenty=plenty: plenty)
    monkeypatch.setattr(LocalRunner, "_run_tasks", InlineRunner._run_tasks)  # The shim is in this process.
    with runner_called("local") as runner:
        model, _ = choose_backend(runner, "cuda", open_model(Local(finished_run)).for_inference(stages))
        assert runner._tasks_at_once(Work(ScoringJob, None, [], 64, Needs.to_run(model))) == room


@pytest.mark.skipif(sys.platform != "linux", reason="seats are Linux's abstract sockets")
def test_processes_spread_over_the_gpus_that_they_can_see(shim):
    a, b, c = (uuid.uuid4().hex for _ in "abc")

    def choice(*visible):
        shim(gpus=visible)
        return CudaBackend().describe().split()[-1]

    assert [choice(a, b, c), choice(a, b, c), choice(b, c), choice(a, b, c), choice(a, b)] == [a, b, c, a, b]


@pytest.mark.skipif(sys.platform != "linux", reason="seats are Linux's abstract sockets")
def test_stages_take_a_gpu_each_though_one_has_more_free_seats(shim):
    a, b = (uuid.uuid4().hex for _ in "ab")
    for _ in range(3):
        shim(gpus=[b, b])
        CudaBackend()
    shim(gpus=[a, b])
    assert [CudaBackend(stage=stage).describe().split()[-1] for stage in range(4)] == [a, b, a, b]


def test_a_forked_child_refuses_its_parents_context(shim):
    def child():
        with pytest.raises(Unavailable, match="forked"):
            CudaBackend()

    shim()
    CudaBackend()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_the_memory_estimate_counts_the_padding_of_bfloat16(shim):
    shim()
    gpu, problem = CudaBackend(precision="bfloat16"), Problem([conv(8, 7, stride=4)], (1, 64, 64), batch=16, samples=16)
    executor = problem.executor(lambda: gpu)
    executor.train(problem.values, [problem.block], Update(AdamW()), np.ones(1))
    fixed, each = memory_for(Plan(problem.graph, problem.loss, 16, steps=1), "bfloat16")
    taken = sum(array.nbytes for key, array in gpu._arrays.items() if not key.name.startswith("partial sums"))
    assert fixed + 16 * each == pytest.approx(taken, rel=0.1)
