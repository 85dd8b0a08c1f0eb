"""Long passes say how many pictures are done, and how long the rest will take."""

import logging
import os
import pty
import re
import subprocess

import pytest

import cnn_mr
from cnn_mr import progress
from cnn_mr.datasets import stream
from cnn_mr.mapreduce.jobs import base
from tests.samples import COMMAND, fashion


@pytest.fixture
def notes(monkeypatch, caplog):
    """Every block is noted, and blocks are small."""
    monkeypatch.setattr(progress, "FIRST_NOTE_SECONDS", 0)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_NOTES", -1)
    monkeypatch.setattr(base, "LOCAL_NOTE_SECONDS", 0)
    monkeypatch.setattr(stream, "BLOCK_BYTES", 2**13)
    caplog.set_level(logging.INFO, "cnn_mr")
    return lambda verb: [
        int(done) for done in re.findall(rf"{verb} (\d+) of 200 pictures, 0:00:\d\d left", caplog.text)
    ]


def test_the_features_pass_advances_within_its_one_task(finished_run, tmp_path, notes):
    x, y = fashion("train", 200)
    cnn_mr.train((x, y % 3), tmp_path, init=finished_run, freeze="all", drop_classes=True, iterations=1)
    assert len(set(done := notes("Computed the features of"))) >= 4
    assert done == sorted(done)


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_evaluate_adds_up_its_tasks(finished_run, dataset, notes, runner):
    cnn_mr.evaluate(finished_run, dataset, runner=runner, workers=1)
    assert max(notes("Scored")) > 130


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_pipe_does_not(finished_run, dataset):
    command, (screen, terminal) = [*COMMAND, "evaluate", finished_run, dataset], pty.openpty()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"Scored 0 of 200 pictures" in os.read(screen, 2**16)
    assert "Scored 0" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
