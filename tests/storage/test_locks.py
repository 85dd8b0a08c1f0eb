"""A writer that was suspended, and has lost its folder meanwhile. tests/clusters has the same for S3."""

import os
import shutil

import pytest

import cnn_mr
from tests.samples import contents

LOST = "was removed, or taken over by another"


@pytest.fixture
def take_over(dataset, recipe, tmp_path):
    """Trains something else in place of the run, and notes what that leaves."""

    def take_over(loss=shutil.rmtree, **options):
        loss(tmp_path / "run")
        cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, **options or {"seed": 7, "iterations": 2})
        take_over.left = contents(tmp_path / "run")

    return take_over


def at_iteration(number, action):
    return lambda status: status["iteration"] == number and action()


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (shutil.rmtree, {}),
        (lambda run: run.rename(run.with_name("moved")), {}),
        (lambda run: (run / ".lock").unlink(), {"resume": True, "iterations": 2}),
    ],
    ids=["removed", "moved", "unlocked"],
)
def test_a_trainer_that_has_lost_its_lock_stores_nothing(dataset, recipe, tmp_path, take_over, loss, options):
    with pytest.raises(cnn_mr.Error, match=LOST):
        cnn_mr.train(
            dataset, tmp_path / "run", recipe=recipe, progress=at_iteration(1, lambda: take_over(loss, **options))
        )
    assert contents(tmp_path / "run") == take_over.left


@pytest.mark.parametrize("renamed", ["iteration-000003.h5", "history.csv", "iteration-000001.h5"])
def test_nor_does_one_that_was_suspended_after_checking_it(dataset, recipe, tmp_path, take_over, monkeypatch, renamed):
    replace = os.replace

    def suspend_and_replace(source, target):
        if os.path.basename(target) == renamed:
            monkeypatch.undo()
            take_over()
        replace(source, target)

    suspend_next_time = at_iteration(2, lambda: monkeypatch.setattr(os, "replace", suspend_and_replace))
    with pytest.raises(cnn_mr.Error, match=LOST):
        cnn_mr.train(dataset, tmp_path / "run", recipe=recipe, progress=suspend_next_time)
    assert contents(tmp_path / "run") == take_over.left


def test_a_removed_run_is_not_made_again(dataset, recipe, tmp_path):
    with pytest.raises(cnn_mr.Error, match=LOST):
        cnn_mr.train(dataset, tmp_path, recipe=recipe, progress=at_iteration(1, lambda: shutil.rmtree(tmp_path)))
    assert not tmp_path.exists()


def test_a_prepare_that_has_lost_its_folder_leaves_the_next_writer_its_lock(pictures, tmp_path):
    out = tmp_path / "out"

    def lose(done, total):
        if done == total:
            shutil.rmtree(out)
            out.mkdir()
            (out / ".lock").write_text("theirs")

    with pytest.raises(cnn_mr.Error, match=LOST):
        cnn_mr.prepare(pictures, out, progress=lose)
    assert list(contents(out).values()) == [b"theirs"]
