import shutil
from functools import partial

import numpy as np
import pytest

from cnn_mr.backends import NativeBackend, Unavailable
from cnn_mr.backends.native import base, build, fusion
from cnn_mr.graph.calls import unfused
from cnn_mr.training.optimizers import AdamW, Sgd
from tests.backends.problem import Problem, conv, dense


def every_kernel():
    layers = [
        conv(17, 3, padding=1),
        "relu",
        conv(19, 3, padding=[1, 0]),
        "relu",
        "max_pool",
        conv(13, 3, stride=2, padding=2),
    ]
    layers += [conv(26, 3, groups="depthwise", padding=1), "gelu", conv(26, 3, groups=26, padding=1), "layer_norm"]
    layers += [{"type": "silu", "id": "a"}, conv(1, 1, id="b"), {"type": "multiply", "from": ["a", "b"]}, "hard_swish"]
    layers += ["tanh", {"type": "average_pool", "stride": 1}, dense(21), "relu", dense(5), "sigmoid"]
    return Problem(layers, shape=(3, 13, 14), batch=37, samples=100)


@pytest.mark.parametrize("optimizer", [Sgd(), AdamW()], ids=repr)
def test_threads_and_instruction_sets_do_not_change_the_bits(instruction_sets, optimizer):
    fused_multiply_add = [name for name in instruction_sets if name != "portable"] or ["portable"]
    backends = [partial(NativeBackend, threads, name) for name in fused_multiply_add for threads in (1, 2, 3, 7)]
    problem = every_kernel()
    results = {
        problem.trained(side, optimizer, clip=0.1).tobytes() + problem.gradient(side).tobytes() for side in backends
    }
    assert len(results) == 1


def test_fusing_relu_does_not_change_the_bits(instruction_sets, monkeypatch):
    problem = every_kernel()
    with_fusion = problem.gradient(NativeBackend)
    monkeypatch.setattr(base, "with_relus", lambda calls: fusion.with_relus(unfused(calls)))
    assert np.array_equal(problem.gradient(NativeBackend), with_fusion)


def test_the_callers_floating_point_mode_is_restored(instruction_sets):
    Problem([]).gradient(NativeBackend)
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize(("compiler", "cause"), [("no-such-c++", "no C.. compiler"), (shutil.which("false"), "failed")])
def test_a_failed_build_is_explained_at_run_time(tmp_path, monkeypatch, compiler, cause):
    monkeypatch.setenv("CXX", compiler)
    build.build_or_record_failure(tmp_path)
    with pytest.raises(Unavailable, match=cause):
        NativeBackend(folder=tmp_path)
