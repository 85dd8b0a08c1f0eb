"""What runners promise a job, and what the local one makes of mrjob's options."""

import json
import os
import pkgutil
import shutil
import subprocess
import sys
from concurrent.futures import Future
from typing import NamedTuple

import pytest

import cnn_mr
from cnn_mr.mapreduce import jobs
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.runners.inline import InlineRunner
from cnn_mr.mapreduce.work import Work
from cnn_mr.storage import Local
from tests.mapreduce.trials import runner_called
from tests.samples import ROOT


class Seen(NamedTuple):
    said: str
    process: int


class ShellJob(MapJob[str, str, Seen]):
    def map(self, command):
        return Seen(subprocess.check_output(self.given + command, shell=True, text=True).strip(), os.getpid())


def run_locally(commands, *mrjob_args):
    with runner_called("local", None, [f"--cmdenv=PYTHONPATH={ROOT}", *map(str, mrjob_args)], workers=2) as runner:
        return runner.run(Work(ShellJob, "", commands, len(commands)))


def test_a_new_job_needs_no_registration_and_gives_typed_outputs_in_order():
    with runner_called("inline") as runner:
        outputs = runner.run(Work(ShellJob, "echo ", map(str, range(12)), 12))
    assert [output.said for output in outputs] == list(map(str, range(12)))


@pytest.mark.parametrize("spoil", [lambda parts: parts[1:], lambda parts: [parts[1], *parts[1:]]])
def test_a_lost_or_repeated_output_is_refused(monkeypatch, spoil):
    execute = InlineRunner._execute
    monkeypatch.setattr(InlineRunner, "_execute", lambda runner, work: spoil(execute(runner, work)))
    with runner_called("inline") as runner, pytest.raises(cnn_mr.Error, match="lacks or repeats"):
        runner.run(Work(ShellJob, "echo ", "abc", 3))


def test_local_tasks_get_mrjobs_files_and_variables_in_warm_workers(tmp_path):
    (tmp_path / "my folder").mkdir()
    (tmp_path / "my folder/a.txt").write_text("inside")
    (tmp_path / "tool").write_text("#!/bin/sh\necho tool")
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "my folder")
    options = ["--files", f"{tmp_path}/tool#renamed", "--dirs", tmp_path / "my folder", "--archives", archive]
    commands = ["./renamed", "cat 'my folder/a.txt'", "cat packed.zip/a.txt", "echo $MINE", "echo $PYTHONPATH"]
    outputs = run_locally(commands, *options, "--cmdenv=MINE=a b", "--py-files", archive)
    assert [output.said for output in outputs[:4]] == ["tool", "inside", "inside", "a b"]
    assert outputs[4].said.split(":")[:2] == [archive, str(ROOT)]
    assert len({output.process for output in outputs}) <= 2


def test_setup_commands_prepare_each_task_in_a_folder_of_its_own(tmp_path):
    (tmp_path / "value").write_text("set up")
    setup = ["--setup", "mkdir mine", "--setup", f"cp {tmp_path}/value# mine/", "--setup", "export MINE=$MINE+setup"]
    outputs = run_locally(["cat mine/value", "echo $MINE", "echo *"], "--cmdenv=MINE=cmdenv", *setup)
    assert [output.said for output in outputs] == ["set up", "cmdenv+setup", "mine value"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--files", "/no/such/file"], "/no/such/file"),
        (["--setup", "echo 'unclosed"], "No closing quotation"),
        (["--setup", "no-such-command"], "a task failed: .*no-such-command"),
    ],
)
def test_a_bad_option_for_local_tasks_is_an_error(options, message):
    with pytest.raises(cnn_mr.Error, match=message):
        run_locally(["true"], *options)


@pytest.mark.parametrize("is_claimed", [False, True])
def test_a_killed_drivers_folder_is_removed_only_once_the_output_is_claimed(tmp_path, is_claimed):
    shared, out = Local(tmp_path / "shared"), Local(tmp_path / "out")
    left = runner_called("inline", out=out)._own_folder(shared)
    anothers = runner_called("inline", out=Local(tmp_path / "other"))._own_folder(shared)
    with runner_called("inline", out=out, claim=(claim := Future())) as runner:
        runner._own_folder(shared)
        if is_claimed:
            claim.set_result(None)
    assert shared.look().names == ({anothers.name} if is_claimed else {anothers.name, left.name})


@pytest.mark.parametrize("name", ["settings", "depot", "is_on_this_machine", "stages"])
def test_a_runner_is_frozen(name):
    with pytest.raises(AttributeError):
        setattr(runner_called("inline"), name, None)


def test_nodes_load_every_job_without_the_drivers_libraries():
    modules = [f"{jobs.__name__}.{module.name}" for module in pkgutil.iter_modules(jobs.__path__)]
    program = f"import json, sys, {', '.join(modules)}; print(json.dumps(list(sys.modules)))"
    loaded = set(json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT)))
    drivers = {
        "chardet",
        "openpyxl",
        "cryptography",
        "huggingface_hub",
        "jinja2",
        "matplotlib",
        "packaging",
        "psutil",
        "rich",
    }
    assert not loaded & (drivers | {"safetensors", "click", "boto3", "pyspark"})
