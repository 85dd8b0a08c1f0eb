"""What is particular to the GPU path. test_operations.py checks its arithmetic."""

import importlib.util
import multiprocessing
import re
import sys
import uuid
from functools import partial

import numpy as np
import pytest

import cnn_mr
from benchmarks.networks import CASES
from cnn_mr.backends import Unavailable
from cnn_mr.backends.cuda import CudaBackend, device, tiling
from cnn_mr.backends.cuda.launches import launches
from cnn_mr.commands import open_model, runner_for
from cnn_mr.datasets import stream
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.nodes import choose_backend
from cnn_mr.runtime.engine import OneBackend
from cnn_mr.storage import Local
from cnn_mr.training.optimizers import AdamW
from tests.backends import cuda_shim
from tests.backends.problem import Problem, assert_close, conv, dense, reference
from tests.samples import need, recipe_with


@pytest.fixture
def gpu(monkeypatch, instruction_sets):
    return partial(cuda_shim.install, monkeypatch)


def launches_of(problem):
    return launches(Plan(problem.graph, problem.loss, problem.batch, steps=1).program(Goal.DIFFERENTIATE))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_nvrtc_compiles_every_kernel_without_spills(architecture):
    need(importlib.util.find_spec("cupy"), "CuPy is not installed")
    from cupy_backends.cuda.libs import nvrtc

    problems = [Problem(case.layers[:-1], case.shape, 10, batch=32) for case in CASES]
    problems.append(
        Problem([conv(70, 7, stride=2, padding=3), "tanh", conv(200, 3), "sigmoid"], (3, 64, 64), batch=100)
    )
    problems.append(Problem([conv(96, 4, stride=4), "gelu", conv(96, 3, dilation=2), "silu"], (3, 64, 64), batch=16))
    problems.append(Problem([{"type": "gru", "units": 256}], (65, 1, 100), 65, batch=32, stepwise=True))
    definitions = {launch.definition for problem in problems for launch in launches_of(problem)}
    code = "\n".join([device.source(), *sorted(definitions)])
    program = nvrtc.createProgram(code, "kernels.cu", [], [])
    try:
        from_cupy = ["-ftz=true", "--device-as-default-execution-space", f"-arch={architecture}"]
        nvrtc.compileProgram(program, [*device.OPTIONS, *from_cupy, "--ptxas-options=-v"])
    finally:
        log = nvrtc.getProgramLog(program)
        assert not re.findall(r".*\b(?:warning|error)\b.*", log)
    usage = re.findall(r"properties for (\w+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert {name for name, *_ in usage} == set(cuda_shim.kernel_names(code))
    assert [name for name, *sizes in usage if sizes != ["0", "0"]] == []
    assert max(map(int, re.findall(r"(\d+) bytes smem", log))) <= 48 * 1024


@pytest.mark.parametrize("barrier", ["The tiles are whole.", "The tiles are free."])
def test_the_shim_exposes_a_missing_barrier(gpu, monkeypatch, barrier):
    broken = device.source().replace(f"__syncthreads();  // {barrier}", "")
    monkeypatch.setattr(device, "source", lambda: broken)
    gpu()
    with pytest.raises(AssertionError, match="Not equal"):
        Problem([dense(5)]).assert_agrees_with_the_reference(CudaBackend)


def test_the_shim_exposes_a_missing_wait_between_streams(gpu, monkeypatch):
    monkeypatch.setattr(cuda_shim.Stream, "wait_event", lambda *_: None)
    gpu()
    with pytest.raises(AssertionError, match="Not equal"):
        Problem([dense(5)]).assert_agrees_with_the_reference(CudaBackend)


def test_the_shim_refuses_arguments_of_the_wrong_type(gpu):
    cupy = gpu()
    kernel = device.current().module("").get_function("accumulate")
    with pytest.raises(AssertionError, match="accumulate"):
        kernel((1,), (32,), (cupy.empty(4, "float32"), cupy.empty(4, "float64"), np.int64(4)))


def test_a_skinny_product_is_split_and_a_large_one_is_not():
    assert tiling.choose(tiling.Sizes(32, 32, 401)).splits == 13
    assert tiling.choose(tiling.Sizes(128, 32 * 32 * 32, 1152)) == (64, 128, 16, 8, 1)


@pytest.mark.parametrize("cut", [(64, 128, 16, 8, 1), (64, 64, 16, 4, 3), (32, 64, 16, 4, 1), (8, 128, 16, 2, 11)])
def test_the_tilings_of_large_layers_are_right(gpu, monkeypatch, cut):
    gpu()
    monkeypatch.setattr(tiling, "choose", lambda _: tiling.Tiling(*cut))
    layers = [conv(67, 1), "relu", conv(9, 3, padding=1), "max_pool"]
    Problem(layers, shape=(2, 6, 8), batch=3, samples=3).assert_agrees_with_the_reference(CudaBackend)


@pytest.mark.slow
def test_a_grid_may_pass_65535_blocks(gpu):
    gpu()
    problem = Problem([], shape=(260, 1, 1), batch=256, samples=256)
    assert_close(problem.score(CudaBackend)[0], problem.score(reference)[0])


def test_lenets_activations_and_pooling_need_no_launch_of_their_own():
    problem = Problem(CASES[0].layers[:-1], CASES[0].shape, 10, batch=32)
    kernels = {launch.kernel for launch in launches_of(problem)}
    assert not kernels & {"activation_forward", "activation_backward", "pool_forward"}


def test_a_step_is_one_graph_and_the_host_waits_once_for_a_block(gpu):
    cupy = gpu()
    Problem([dense(5)], batch=4, samples=20).trained(CudaBackend, AdamW())
    assert (cupy.counts["graph launches"], cupy.counts["waits"]) == (10, 2 + 1)


@pytest.mark.parametrize("parts", [2, 3, 7])
def test_a_split_batch_takes_the_same_steps(gpu, parts):
    gpu()
    problem, optimizer = Problem([conv(3, 2), "tanh"], batch=7, samples=16), AdamW(epsilon=1e-3)
    expected = problem.trained(reference, optimizer) - problem.weights
    problem.placement = OneBackend(parts)
    assert_close(problem.trained(CudaBackend, optimizer) - problem.weights, expected, 1e-4)
    problem.assert_agrees_with_the_reference(CudaBackend)


def test_each_part_of_a_split_batch_is_normalised_as_a_batch(gpu):
    gpu()
    layers = [conv(3, 2), "batch_norm", "tanh"]
    split, small = (Problem(layers, batch=batch, samples=11) for batch in (8, 4))
    split.placement = OneBackend(2)
    assert_close(split.gradient(CudaBackend), small.gradient(reference))


def train(dataset, folder, **options):
    recipe = recipe_with(folder.parent, local_sgd={"warm_start": 2, "epochs": 1, "inner": "sgd"})
    return cnn_mr.train(dataset, folder, recipe=recipe, **{"iterations": 1} | options)


def test_shards_stay_on_the_device_or_stream_to_the_same_bits(gpu, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_BYTES", 64 * 14 * 14)
    roomy = gpu()
    resident = train(dataset, tmp_path / "resident", iterations=2)
    crowded = gpu(free=2**30)
    streamed = train(dataset, tmp_path / "streamed", iterations=2)
    assert (resident["backend"], resident["weights_sha256"]) == ("cuda", streamed["weights_sha256"])
    assert roomy.counts["pinned uploads"] == 3 * (3 + 1) < crowded.counts["pinned uploads"]
    assert roomy.counts["modules"] == 3  # The probe's, training's and scoring's, for all tasks together.
    reference = train(dataset, tmp_path / "numpy", iterations=2, backend="numpy")
    assert resident["history"][-1]["validation_loss"] == pytest.approx(
        reference["history"][-1]["validation_loss"], 1e-4
    )


def test_a_small_gpu_splits_the_batch_and_the_run_keeps_that_split(gpu, dataset, tmp_path, caplog):
    gpu(free=0, total=300_000)
    train(dataset, tmp_path / "run")
    assert "each batch in 2 parts" in caplog.text
    cupy = gpu()
    train(dataset, tmp_path / "run", iterations=2, resume=True)
    assert any("Conv<16," in text for text in device.current()._modules)
    assert cupy.counts["graph launches"]


@pytest.mark.parametrize(
    ("gpus", "gigabytes", "stages", "room"), [("0", 1, 1, 1), ("0", 4, 1, 5), ("01", 1, 1, 2), ("0123", 1, 2, 2)]
)
def test_no_more_workers_start_than_fit_into_the_gpus(gpu, finished_run, gpus, gigabytes, stages, room):
    gpu(gpus=gpus, total=gigabytes * 2**30)
    with runner_for("inline", Configuration()) as runner:
        choose_backend(runner, "cuda", open_model(Local(finished_run)).for_inference(stages))
    assert runner.room == room


@pytest.mark.skipif(sys.platform != "linux", reason="seats are Linux's abstract sockets")
def test_processes_spread_over_the_gpus_that_they_can_see(gpu):
    a, b, c = (uuid.uuid4().hex for _ in "abc")

    def choice(*visible):
        gpu(gpus=visible)
        return CudaBackend().describe().split()[-1]

    assert [choice(a, b, c), choice(a, b, c), choice(b, c), choice(a, b, c), choice(a, b)] == [a, b, c, a, b]


@pytest.mark.skipif(sys.platform != "linux", reason="seats are Linux's abstract sockets")
def test_stages_take_a_gpu_each_though_one_has_more_free_seats(gpu):
    a, b = (uuid.uuid4().hex for _ in "ab")
    for _ in range(3):
        gpu(gpus=[b, b])
        CudaBackend()
    gpu(gpus=[a, b])
    assert [CudaBackend(stage=stage).describe().split()[-1] for stage in range(4)] == [a, b, a, b]


def test_a_forked_child_refuses_its_parents_context(gpu):
    def child():
        with pytest.raises(Unavailable, match="forked"):
            CudaBackend()

    gpu()
    CudaBackend()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
