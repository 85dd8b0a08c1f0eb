"""The public functions, called from a program that has other threads."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import cnn_mr
from cnn_mr.backends.cuda import device
from cnn_mr.datasets.pixels import without_pillows_warnings
from tests.samples import fashion, recipe_with

WATCHING = """
import os, sys
from builtins import SEEN

class Watching:
    def forward(self, x, *_):
        SEEN.add((os.getcwd(), sys.stdin, sys.stdout, sys.stderr))
        return x

    def backward(self, x, dy, *_):
        return dy
"""


def test_tasks_leave_the_callers_folder_and_streams_alone(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.SEEN", seen := set(), raising=False)
    (code := tmp_path / "watching.py").write_text(WATCHING)
    layers = [{"type": "custom", "name": "watching.Watching"}, {"type": "dense", "units": "classes"}]
    cnn_mr.train(dataset, tmp_path / "run", recipe=recipe_with(tmp_path, layers=layers), iterations=1)
    cnn_mr.predict(tmp_path / "run", dataset, code=code)
    assert seen == {(os.getcwd(), sys.stdin, sys.stdout, sys.stderr)}


def test_commands_on_several_threads_give_what_they_give_alone(dataset, pictures, finished_run, recipe, tmp_path):
    calls = [
        lambda out: cnn_mr.train(dataset, out, recipe=recipe, iterations=2)["weights_sha256"],
        lambda out: cnn_mr.train(pictures, out, recipe=recipe, iterations=2, seed=1)["weights_sha256"],
        lambda _: cnn_mr.load(finished_run).predict(fashion("t10k", 50)[0]),
        lambda _: cnn_mr.predict(finished_run, pictures),
        lambda _: cnn_mr.evaluate(finished_run, dataset),
    ]
    alone = [call(tmp_path / f"alone-{number}") for number, call in enumerate(calls)]
    before, interval = (os.getcwd(), sys.stdout, list(warnings.filters)), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(5) as threads:
            together = list(threads.map(lambda n: calls[n % len(calls)](tmp_path / str(n)), range(2 * len(calls))))
    finally:
        sys.setswitchinterval(interval)
    assert together == 2 * alone
    assert (os.getcwd(), sys.stdout, warnings.filters) == before


def test_threads_that_share_a_gpu_do_not_share_its_streams(finished_run, shim):
    shim()
    model, images = cnn_mr.load(finished_run, backend="cuda"), fashion("t10k", 4)[0]
    here, expected = device.current(), model.predict(images)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(model.predict, images).result() == expected
        assert thread.submit(device.current).result().compute is not here.compute
    assert [len(idle) for idle in model._scorers._idle.values()] == [1, 1]


def test_a_warning_filter_that_another_thread_adds_meanwhile_stays():
    before = list(warnings.filters)
    with without_pillows_warnings:
        warnings.filterwarnings("error", "the caller's own")
    assert warnings.filters[1:] == before
    assert warnings.filters[0][1].pattern == "the caller's own"


@pytest.mark.slow
def test_a_new_programs_first_calls_may_be_on_several_threads(finished_run, dataset, tmp_path):
    script = """
import sys, cnn_mr
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
run, data, out = sys.argv[1:]
calls = [
    lambda: cnn_mr.load(run), lambda: cnn_mr.evaluate(run, data), lambda: cnn_mr.inspect(run),
    lambda: cnn_mr.predict(run, data), lambda: cnn_mr.report(run, out + ".html"),
    lambda: cnn_mr.export(run, out + ".onnx"),
]
with ThreadPoolExecutor(12) as threads:
    print(len(list(threads.map(lambda call: call(), 2 * calls))))
"""
    for attempt in range(3):
        command = [sys.executable, "-c", script, finished_run, dataset, tmp_path / str(attempt)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("12\n", "")
