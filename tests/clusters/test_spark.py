import importlib.util
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import cnn_mr
from cnn_mr.storage import Local
from tests.backends.cuda_shim.crowding import environment_with_a_small_gpu
from tests.clusters.large_picture import assert_masks_are_as_inline, write_large_and_small
from tests.mapreduce.trials import assert_trials_get_the_bits_of_their_own_runs
from tests.samples import DEEP, ROOT, cli, everything, recipe_with

pytestmark = pytest.mark.usefixtures("spark")


@pytest.fixture(scope="module")
def master(spark, tmp_path_factory):
    """A standalone master with two worker processes of one core each."""
    folder, home = tmp_path_factory.mktemp("spark"), Path(importlib.util.find_spec("pyspark").origin).parent
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    url, common = f"spark://127.0.0.1:{port}", ["--host", "127.0.0.1", "--webui-port", "0"]
    daemons = [["master.Master", "--port", port]]
    daemons += [["worker.Worker", "--cores", "1", "--memory", "1g", "--work-dir", folder / name, url] for name in "ab"]
    environment = os.environ | {"SPARK_HOME": str(home), "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    with (folder / "log").open("ab") as log:
        started = [
            subprocess.Popen(
                [home / "bin/spark-class", f"org.apache.spark.deploy.{name}", *common, *arguments],
                env=environment,
                stdout=log,
                stderr=log,
            )
            for name, *arguments in daemons
        ]
    try:
        deadline = time.monotonic() + 120
        while (folder / "log").read_text().count("Successfully registered") < 2:
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.5)
        yield url, folder
    finally:
        for process in reversed(started):
            process.terminate()
            process.wait()


def one_executor(master, python, folder):
    """Each executor starts Java, unpacks the bundle and starts Python. Other tests have two."""
    options = ["-r", "spark", "--spark-master", master[0], "--python-bin", python, "-Dspark.cores.max=1"]
    return [*options, f"--cmdenv=CNN_MR_NODE_DIR={folder}/node"]


def test_two_workers_without_packages_give_the_same_weights_round_a_ring(master, dataset, bare_python, tmp_path):
    shutil.copy(ROOT / "jobs/recipes/my_layers.py", tmp_path)
    layers = [*DEEP["layers"][:-1], {"type": "custom", "name": "my_layers.PRelu"}, DEEP["layers"][-1]]
    recipe = recipe_with(tmp_path, **DEEP | {"layers": layers}, method="ring", truncate=0.5, stop={"iterations": 2})
    expected = cnn_mr.train(dataset, tmp_path / "inline", recipe=recipe)
    url, folder = master
    earlier = set(folder.glob("*/app-*"))
    options = [
        "-r",
        "spark",
        "--spark-master",
        url,
        "--python-bin",
        bare_python,
        f"--cmdenv=CNN_MR_NODE_DIR={tmp_path}/node",
    ]
    options += ["-Dspark.scheduler.minRegisteredResourcesRatio=1", "-Dspark.cores.max=2"]
    done = cli("train", dataset, "--out", tmp_path / "run", "--recipe", recipe, "--json", *options)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["weights_sha256"] == expected["weights_sha256"]
    assert [len(set((folder / worker).glob("app-*")) - earlier) for worker in "ab"] == [1, 1]


def test_models_that_share_jobs_get_the_bits_of_their_own_runs(dataset, tmp_path):
    assert_trials_get_the_bits_of_their_own_runs(dataset, tmp_path, runner="spark")


def test_executors_take_turns_on_a_gpu_and_keep_no_context_there(master, shim, few, bare_python, tmp_path):
    shim(free=0, total=2**30)
    recipe = recipe_with(tmp_path, local_sgd={"warm_start": 0, "epochs": 1, "inner": "sgd"}, stop={"iterations": 1})
    expected = cnn_mr.train(few, tmp_path / "inline", recipe=recipe)
    variables = environment_with_a_small_gpu(gpu := tmp_path / "gpu", context_fills_it=True)
    variables |= {"PYTHONPATH": gpu, "CNN_MR_NODE_DIR": tmp_path / "node"}
    options = ["-r", "spark", "--spark-master", master[0], "--python-bin", bare_python]
    options += ["-Dspark.scheduler.minRegisteredResourcesRatio=1", "-Dspark.cores.max=2"]
    options += [f"--cmdenv={name}={value}" for name, value in variables.items()]
    done = cli("train", few, "--out", tmp_path / "run", "--recipe", recipe, "--json", *options)
    assert not (gpu / "overflowed").exists()
    assert json.loads(done.stdout or "{}").get("weights_sha256") == expected["weights_sha256"], done.stderr


def test_a_pipeline_may_have_more_stages_than_this_machine_has_cores(dataset, recipe, tmp_path):
    done = cli("train", dataset, "--out", tmp_path / "run", "--recipe", recipe, "--stages", 3, "-r", "spark", "--json")
    expected = cnn_mr.train(dataset, tmp_path / "inline", recipe=recipe, stages=3)
    assert json.loads(done.stdout or "{}").get("weights_sha256") == expected["weights_sha256"], done.stderr


def test_a_users_session_is_used_and_left_as_it_was(dataset, recipe, finished_run, pictures, tmp_path):
    program = f"""
        import pathlib
        import cnn_mr
        from cnn_mr.commands.dataframes import collect
        from pyspark.sql import SparkSession

        spark = SparkSession.builder.master("local[2]").getOrCreate()
        cached = lambda: spark.sparkContext._jsc.getPersistentRDDs().size()
        seen = []
        options = dict(recipe={str(recipe)!r}, progress=lambda _: seen.append(cached()))
        run = cnn_mr.train({str(dataset)!r}, "run", runner="spark", **options)
        scored = cnn_mr.evaluate("run", {str(dataset)!r}, runner="spark")
        frame = spark.read.format("binaryFile").load({str(pictures / "[12]")!r})
        cnn_mr.prepare(frame, "from-spark", runner="spark")
        pathlib.Path("rows").mkdir()
        collect(frame, pathlib.Path("rows"))
        cnn_mr.prepare("rows", "through-the-driver")
        print(run["weights_sha256"], scored["loss"], seen[-1], cached(), spark.sparkContext.range(5).sum())
    """
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable}
    said = subprocess.check_output(
        [sys.executable, "-c", textwrap.dedent(program)], cwd=tmp_path, env=environment, text=True
    )
    expected = [
        cnn_mr.inspect(finished_run)["weights_sha256"],
        cnn_mr.evaluate(finished_run, dataset)["loss"],
        0,
        0,
        10,
    ]
    assert said.split() == list(map(str, expected))
    cnn_mr.prepare(pictures, tmp_path / "all")
    assert everything(tmp_path / "from-spark") == [pair for pair in everything(tmp_path / "all") if pair[1] in "12"]
    assert everything(tmp_path / "through-the-driver") == everything(tmp_path / "from-spark")


def test_workers_on_this_machine_import_nothing_from_the_working_folder(tmp_path):
    (tmp_path / "cnn_mr").mkdir()
    (tmp_path / "cnn_mr/__init__.py").write_text("raise SystemError('the wrong package')")
    done = cli("doctor", "-r", "spark", "--workers", 1, cwd=tmp_path)
    assert "The spark runner works" in done.stdout, done.stderr


def test_a_tasks_error_reaches_the_user(dataset, recipe, tmp_path):
    (shutil.copytree(dataset, tmp_path / "copy") / "shard-00000.h5").write_text("gone")
    done = cli("train", tmp_path / "copy", "--out", tmp_path / "run", "--recipe", recipe, "-r", "spark")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert re.search(r"^error: \S+/copy/shard-00000\.h5 is damaged", done.stderr, re.MULTILINE)


def test_prediction_is_a_job_on_pictures_and_data_sets(finished_run, pictures, dataset):
    done = cli("predict", finished_run, pictures, dataset, "-r", "spark", "--json")
    assert json.loads(done.stdout or "null") == cnn_mr.predict(finished_run, [pictures, dataset]), done.stderr


def test_a_large_local_picture_reaches_the_workers(master, masked_run, bare_python, tmp_path):
    folder = write_large_and_small(tmp_path / "in")
    done = cli("predict", masked_run, folder, "--out", tmp_path / "out", *one_executor(master, bare_python, tmp_path))
    assert done.returncode == 0, done.stderr
    assert_masks_are_as_inline(Local(tmp_path / "out"), masked_run, folder)


def test_a_study_of_photographs_has_the_same_weights_and_folds(master, photographs, pretrained, bare_python, tmp_path):
    options = [photographs, "--init", pretrained, "--shards", 2, "--iterations", 1, "--json"]
    options += ["--try", "freeze=all,none", "--folds", 2]
    cluster = one_executor(master, bare_python, tmp_path)

    def outcome(out, *runner):
        done = cli("tune", *options, "--out", out, *runner)
        assert done.returncode == 0, done.stderr
        trials = [(trial["weights_sha256"], trial["score"]) for trial in json.loads(done.stdout)["trials"]]
        return trials, (out / "out-of-fold.csv").read_text()

    assert outcome(tmp_path / "spark", *cluster) == outcome(tmp_path / "inline")


def test_a_command_that_ends_leaves_the_context_to_one_on_another_thread(dataset, recipe, tmp_path):
    program = f"""
import threading, cnn_mr
from concurrent.futures import ThreadPoolExecutor
joined, ended, threads, later = threading.Event(), threading.Event(), ThreadPoolExecutor(1), []

def train(out, progress):
    return cnn_mr.train({str(dataset)!r}, out, recipe={str(recipe)!r}, iterations=1, runner="spark", progress=progress)

def start_another(status):
    if not later:
        later.append(threads.submit(train, "b", lambda _: joined.set() or ended.wait()))
        joined.wait()

first = train("a", start_another)
ended.set()
assert later[0].result()["weights_sha256"] == first["weights_sha256"]
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
