import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import cnn_mr
from tests.samples import COMMAND, DEEP, ROOT, cli, recipe_with


@pytest.mark.parametrize(
    ("method", "kernels", "workers"),
    [
        ("local-sgd", "auto", 2),
        pytest.param("local-sgd", "numpy", 1, marks=pytest.mark.slow),
        pytest.param("full-batch", "auto", 1, marks=pytest.mark.slow),
        ("full-batch", "numpy", 2),
    ],
)
def test_runner_and_workers_do_not_change_the_weights(dataset, tmp_path, method, kernels, workers):
    recipe = recipe_with(tmp_path, **DEEP, stop={"iterations": 2})
    ways = [{"threads": 1}, {"threads": 3}, {"runner": "local", "workers": workers}]
    results = [
        cnn_mr.train(dataset, tmp_path / str(i), recipe=recipe, method=method, backend=kernels, **way)
        for i, way in enumerate(ways)
    ]
    assert len({result["weights_sha256"] for result in results}) == 1


def test_the_seed_changes_the_weights(dataset, recipe, finished_run, tmp_path):
    other = cnn_mr.train(dataset, tmp_path, recipe=recipe, seed=1)
    assert other["weights_sha256"] != cnn_mr.inspect(finished_run)["weights_sha256"]


@pytest.mark.slow
@pytest.mark.parametrize(("runner", "method"), [("inline", "full-batch"), ("local", "local-sgd")])
def test_resume_after_kill_gives_the_same_weights(dataset, tmp_path, runner, method):
    recipe = recipe_with(tmp_path, **DEEP)
    unbroken = cnn_mr.train(dataset, tmp_path / "unbroken", recipe=recipe, method=method, iterations=25)
    arguments = ["train", dataset, "--out", tmp_path / "run", "--recipe", recipe, "--method", method, "-r", runner]
    arguments += ["--iterations", "25", "--resume", "--json"]
    moments, environment = random.Random(0), os.environ | {"TMPDIR": str(tmp_path)}
    for lines in (1, 2, 3, 4):
        with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, env=environment) as trainer:
            for _ in range(lines):
                trainer.stderr.readline()
            time.sleep(moments.uniform(0, 0.08))
            trainer.kill()
        assert trainer.returncode == -signal.SIGKILL
    resumed = json.loads(cli(*arguments).stdout)
    assert resumed["weights_sha256"] == unbroken["weights_sha256"]
    for name in ("loss", "validation_loss"):
        assert [record[name] for record in resumed["history"]] == [record[name] for record in unbroken["history"]]


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
def test_a_killed_worker_is_replaced(dataset, recipe, finished_run, tmp_path):
    killed = []

    def kill_the_workers(status):
        if status["iteration"] == 2:
            for children in Path("/proc/self/task").glob("*/children"):
                for child in children.read_text().split():
                    if b"import serve" in Path(f"/proc/{child}/cmdline").read_bytes():
                        os.kill(int(child), signal.SIGKILL)
                        killed.append(child)

    result = cnn_mr.train(dataset, tmp_path, recipe=recipe, runner="local", workers=2, progress=kill_the_workers)
    assert killed
    assert result["weights_sha256"] == cnn_mr.inspect(finished_run)["weights_sha256"]


@pytest.mark.slow
def test_setup_commands_in_an_mrjob_configuration_run_before_each_task(dataset, tmp_path):
    (tmp_path / "mrjob.conf").write_text(f"runners: {{local: {{setup: ['echo task >> {tmp_path}/log']}}}}")
    options = {"recipe": recipe_with(tmp_path, method="full-batch"), "iterations": 1}
    result = cnn_mr.train(dataset, tmp_path / "local", runner="local", conf_path=tmp_path / "mrjob.conf", **options)
    assert result["weights_sha256"] == cnn_mr.train(dataset, tmp_path / "inline", **options)["weights_sha256"]
    assert (tmp_path / "log").read_text().count("task") >= 7


def script(*arguments):
    return subprocess.run([sys.executable, ROOT / "jobs/train.py", *arguments], capture_output=True, text=True)


def test_the_mrjob_script_prints_keys_and_values(dataset, recipe, finished_run):
    done = script("-r", "inline", dataset, "--recipe", recipe, "-q")
    output = dict(map(json.loads, line.split("\t")) for line in done.stdout.splitlines())
    assert output["weights_sha256"] == cnn_mr.inspect(finished_run)["weights_sha256"]
    assert (output["iteration"]["iteration"], len(output["conv1/bias"]), done.stderr) == (4, 4, "")


@pytest.mark.slow
def test_the_mrjob_script_takes_mrjobs_options(dataset, recipe, finished_run, tmp_path):
    done = script("-r", "local", "--num-cores", "1", "--no-conf", "--output-dir", tmp_path, "--recipe", recipe, dataset)
    assert (done.returncode, done.stdout) == (0, "")
    assert cnn_mr.inspect(tmp_path)["weights_sha256"] == cnn_mr.inspect(finished_run)["weights_sha256"]
    assert "no-such-python" in script("-r", "local", "--python-bin", "no-such-python", dataset).stderr
