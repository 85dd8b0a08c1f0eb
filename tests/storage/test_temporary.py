import os
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

import cnn_mr
from cnn_mr.storage.temporary import temporary_folder


@pytest.fixture
def tmpdir(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.mark.parametrize("command", ["prepare", "train"])
def test_what_a_killed_command_left_goes_when_it_is_repeated(command, pictures, dataset, recipe, tmp_path, tmpdir):
    source = shutil.make_archive(tmp_path / "pictures", "tar", pictures) if command == "prepare" else str(dataset)
    options = {"recipe": str(recipe), "resume": True} if command == "train" else {}
    killed = "progress=lambda said, *total: (total or said['iteration']) and os.kill(os.getpid(), 9)"
    program = f"import cnn_mr, os; cnn_mr.{command}({source!r}, 'out', {killed}, **{options})"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmpdir)})
    assert (done.returncode, any(tmpdir.iterdir())) == (-signal.SIGKILL, True)
    getattr(cnn_mr, command)(source, tmp_path / "out", **options)
    assert list(tmpdir.iterdir()) == list(tmp_path.rglob("*.partial")) == []


def test_a_live_commands_folder_and_the_users_own_are_left_alone(tmpdir, finished_run, dataset):
    (tmpdir / "cnn-mr-demo").mkdir()
    with temporary_folder() as folder:
        (folder / "in use").touch()
        cnn_mr.evaluate(finished_run, dataset)
        assert (folder / "in use").exists()
    assert list(tmpdir.iterdir()) == [tmpdir / "cnn-mr-demo"]


@pytest.mark.parametrize("name", ["my files, 100% [é] * 'a'", "#1", "$HOME"])
def test_an_awkward_tmpdir_works(finished_run, dataset, tmp_path, monkeypatch, name):
    expected = cnn_mr.evaluate(finished_run, dataset)
    (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
    assert cnn_mr.evaluate(finished_run, dataset) == expected
    assert cnn_mr.evaluate(finished_run, dataset, runner="local") == expected
