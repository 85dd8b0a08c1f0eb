"""A local task whose process is stopped, and one that is only slow."""

import os
import re

import pytest

import cnn_mr
from cnn_mr.mapreduce.runners import stalls
from tests.samples import recipe_with

LAYER = """
import os, signal, time

class Hindered:
    def forward(self, x):
        if os.getpid() != {driver} and ({always} or not os.path.exists({mark!r})):
            open({mark!r}, "w").close()
            {hindrance}
        return x

    def backward(self, x, dy):
        return dy
"""
STOP = "os.kill(os.getpid(), signal.SIGSTOP)"


@pytest.fixture
def train(dataset, tmp_path, monkeypatch):
    """With a layer that does something to the first task that reaches it. Checks the weights."""
    monkeypatch.setattr(stalls, "LOOK_SECONDS", 0.02)

    def train(hindrance, always=False, **options):
        text = LAYER.format(driver=os.getpid(), mark=str(tmp_path / "mark"), hindrance=hindrance, always=always)
        (tmp_path / "mine.py").write_text(text)
        layers = [{"type": "custom", "name": "mine.Hindered"}, {"type": "dense", "units": "classes"}]
        same = {"recipe": recipe_with(tmp_path, layers=layers, method="full-batch"), "iterations": 1}
        result = cnn_mr.train(dataset, tmp_path / "local", runner="local", workers=1, **same, **options)
        assert (tmp_path / "mark").exists()
        assert result["weights_sha256"] == cnn_mr.train(dataset, tmp_path / "inline", **same)["weights_sha256"]

    return train


@pytest.mark.timeout(60)
@pytest.mark.parametrize("mrjob_args", [[], pytest.param(["--setup", "true"], marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_stopped_task_is_named_and_run_again(train, caplog, mrjob_args):
    train(STOP, mrjob_args=mrjob_args)
    [note] = caplog.messages
    assert re.fullmatch(r"Running mapper 0 of IterationJob again .* process \d+ has been stopped .*", note)


def test_a_long_task_is_left_alone(train, caplog):
    train(f"time.sleep({4 * stalls.LOOKS * stalls.LOOK_SECONDS})")
    assert not caplog.messages


@pytest.mark.slow
@pytest.mark.timeout(120)
def test_a_task_that_is_always_stopped_ends_the_run(train):
    with pytest.raises(cnn_mr.Error, match=r"mapper 0 of IterationJob was lost 4 times.*stopped"):
        train(STOP, always=True)
