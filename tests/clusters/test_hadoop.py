"""Real streaming jobs, with a task interpreter that has no packages. Each job takes about 20 seconds."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import cnn_mr
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.storage import Local
from cnn_mr.training.request import GivenRecipe, Request
from cnn_mr.training.start import first_model
from tests.clusters.conftest import HADOOP
from tests.clusters.large_picture import assert_masks_are_as_inline, write_large_and_small
from tests.datasets.readers.test_webdataset import shard, usual
from tests.mapreduce.trials import NORMALISED, RING, iterated, runner_called, untrained
from tests.samples import COMMAND, ROOT, cli, everything, fashion, need, pairs, recipe_with


def running_mapper(python, node="nodemanager"):
    """The process number of one of this test's mappers, once there is one."""
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                words = (process / "cmdline").read_text().split("\0")
                ours = words[0] == python and {"iteration.py", "--mapper"} <= set(words)
                if ours and str((process / "cwd").readlink()).startswith(f"{HADOOP}/data/{node}"):
                    return int(process.name)
        time.sleep(0.02)
    pytest.fail("no mapper started")


def read_until(trainer, text):
    said = ""
    while text not in said:
        line = trainer.stderr.readline()
        assert line, said
        said += line
    return said


def test_the_same_weights_after_losing_a_mapper_a_node_and_the_driver(
    dataset, hdfs, hadoop_conf, bare_python, tmp_path
):
    ring = {"method": "ring", "truncate": 0.5, "stop": {"iterations": 2}}  # Its tasks also fetch and leave files.
    recipe = recipe_with(tmp_path, local_sgd={"warm_start": 20, "epochs": 50}, **ring)
    expected = cnn_mr.train(dataset, tmp_path / "inline", recipe=recipe, stages=2)
    arguments = ["train", dataset, "--out", f"{hdfs}/Tom's run", "--recipe", recipe, "-r", "hadoop", "-c", hadoop_conf]
    command = [*COMMAND, *arguments, "--stages", "2", "--resume", "--json", "-D", "mapreduce.job.queuename=training"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    (temporary := tmp_path / "my files, 100% [é]").mkdir()
    pipes["env"] = os.environ | {"TMPDIR": str(temporary)}

    with subprocess.Popen(command, **pipes) as trainer:
        assert "Uploading the data set" in read_until(trainer, "warm start")
        for kept in (hdfs / "temporary files/cnn-mr" / name for name in ("tmp", "datasets")):
            assert {(kept / name)._permissions()[0] for name in kept.look().names} == {0o700}
        os.kill(running_mapper(bare_python), signal.SIGKILL)
        read_until(trainer, "iteration 1/2")
        trainer.kill()
    try:
        with subprocess.Popen(command, **pipes) as trainer:
            said = read_until(trainer, "Training")
            node = Path(f"/proc/{running_mapper(bare_python)}/cwd").readlink().relative_to(HADOOP / "data").parts[0]
            os.kill(int((HADOOP / "pids" / node).read_text()), signal.SIGKILL)
            result, more = trainer.communicate()
    finally:
        subprocess.run(["make", "hadoop"], cwd=ROOT, check=True)

    assert trainer.returncode == 0, more
    assert "Uploading" not in said + more
    for name in ("weights_sha256", "loss", "validation_accuracy"):
        assert json.loads(result)[name] == expected[name]
    assert not (hdfs / "temporary files/cnn-mr/tmp").look().names
    assert not list(temporary.iterdir())


def test_nodes_of_another_python_need_no_compiler_and_evaluate_a_data_set_in_place(
    two_shards, finished_run, hdfs, hadoop_conf
):
    python = os.environ.get("CNN_MR_PYTHON_3_13")
    need(python, "CNN_MR_PYTHON_3_13 does not name an interpreter")
    (hdfs / "my 'data'").put({path.name: path for path in two_shards.iterdir()})
    for_pip = [f"--cmdenv={name}={os.environ[name]}" for name in ("PIP_CERT", "PIP_INDEX_URL") if name in os.environ]
    options = ["-r", "hadoop", "-c", hadoop_conf, "--json", "--python-bin", python, *for_pip]
    options += ["--cmdenv=CXX=no-such-compiler", "--cmdenv=PIP_COMPILE=false"]
    done = cli("evaluate", finished_run, f"{hdfs}/my 'data'", *options)
    assert "Uploading" not in done.stderr
    assert json.loads(done.stdout or "null") == cnn_mr.evaluate(finished_run, two_shards), done.stderr
    assert list(hadoop_conf.parent.glob("node/*/Python-3.13*/site/cnn_mr/backends/native/*.so"))


def test_pictures_in_hdfs_are_decoded_by_a_job(pictures, hdfs, hadoop_conf, tmp_path):
    files = {f"{path.parent.name}/京 ({path.stem}).png": path for path in pictures.glob("[12]/*")}
    (hdfs / "pictures").put(files | {"2/bad.png": b"no"})
    options = {"runner": "hadoop", "conf_path": hadoop_conf, "skip_bad": True}
    [skipped] = cnn_mr.prepare(f"{hdfs}/pictures", tmp_path / "data", **options)["found"]["skipped"]
    assert skipped["input"] == f"{hdfs}/pictures/2/bad.png"
    images, labels = fashion("t10k", 200)
    assert everything(tmp_path / "data") == [pair for pair in pairs(images, labels) if pair[1] in "12"]


def test_a_large_picture_in_hdfs_gets_the_same_mask(masked_run, hdfs, hadoop_conf, tmp_path):
    folder = write_large_and_small(tmp_path / "in")
    (hdfs / "slides").put({"large.tif": folder / "large.tif"})
    inputs, out = [f"{hdfs}/slides/large.tif", folder / "small.png"], hdfs / "masks"
    cnn_mr.predict(masked_run, inputs, out=str(out), runner="hadoop", conf_path=hadoop_conf)
    assert_masks_are_as_inline(out, masked_run, folder)


def iterate(runner, data, recipe, conf=None, *mrjob_args):
    model = first_model(Request(GivenRecipe.named(str(recipe)), {"method": "full-batch"}), data).amended(
        backend="native"
    )
    with runner_called(runner, conf, mrjob_args) as tasks:
        return iterated(tasks, [Trial(model, data)])[0].checkpoint


def test_models_that_share_a_job_get_the_bits_of_their_own_jobs(dataset, hadoop_conf, tmp_path):
    recipes = enumerate([NORMALISED, RING])
    trials = [untrained(dataset, tmp_path / str(number), recipe=recipe) for number, recipe in recipes]
    with runner_called("hadoop", hadoop_conf) as cluster, runner_called("inline") as inline:
        together, alone = iterated(cluster, trials), [iterated(inline, [trial])[0] for trial in trials]
        for one, other in zip(together, alone, strict=True):
            assert one.checkpoint.weights_sha256 == other.checkpoint.weights_sha256
            assert one.metadata.history[-1].loss == other.metadata.history[-1].loss


def test_ten_million_weights_are_sliced_over_several_reducers(dataset, hadoop_conf, tmp_path, caplog):
    layers = [{"type": "dense", "units": 49_000}, "relu", {"type": "dense", "units": "classes"}]
    recipe = recipe_with(tmp_path, layers=layers, full_batch={"optimizer": "momentum"})
    caplog.set_level("DEBUG", "cnn_mr")
    data = DataSet.open(Local(dataset))
    on_hadoop = iterate("hadoop", data, recipe, hadoop_conf)
    assert sum(array.size for array in on_hadoop.weights.values()) > 10_000_000
    assert "Launched reduce tasks=3" in caplog.text
    assert on_hadoop.weights_sha256 == iterate("inline", data, recipe).weights_sha256


def test_a_mappers_error_reaches_the_user(two_shards, recipe, hdfs, hadoop_conf):
    (hdfs / "damaged").put({path.name: path for path in two_shards.iterdir()} | {"shard-00001.h5": bytes(2**15)})
    with pytest.raises(cnn_mr.Error, match=r"shard-00001\.h5 is damaged"):
        iterate("hadoop", DataSet.open(hdfs / "damaged"), recipe, hadoop_conf, "-Dmapreduce.map.maxattempts=2")


def test_the_cluster_kills_a_task_past_its_virtual_memory_and_the_error_has_the_figures(hadoop_conf, tmp_path):
    (tmp_path / "python").write_text(
        f"#!{sys.executable}\nimport mmap, time\nas_cuda_does = mmap.mmap(-1, 2**33, prot=0)\ntime.sleep(60)"
    )
    (tmp_path / "python").chmod(0o755)
    options = ["--python-bin", str(tmp_path / "python"), "-Dmapreduce.map.maxattempts=2"]
    figures = r"physical memory used; [\d.]+ GB of [\d.]+ GB virtual memory used"
    with pytest.raises(cnn_mr.Error, match=rf"for its virtual memory .*{figures}\).\n.*vmem-check-enabled"):
        cnn_mr.doctor(runner="hadoop", conf_path=hadoop_conf, workers=1, mrjob_args=options)


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def test_an_unreachable_name_node_is_an_error(hadoop_conf, closed_port):
    done = cli("inspect", f"hdfs://{closed_port}/run", "-c", hadoop_conf, timeout=120)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Connection refused" in done.stderr


def test_an_unreachable_resource_manager_is_an_error(hadoop_conf, closed_port):
    done = cli(
        "doctor", "-r", "hadoop", "-c", hadoop_conf, f"-Dyarn.resourcemanager.address={closed_port}", timeout=180
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Connection refused" in done.stderr


def test_nodes_index_and_read_shards_in_hdfs(spark, hdfs, hadoop_conf, tmp_path):
    """On Spark, whose jobs start far sooner."""
    names = ["train-0.tar", "test-0.tar.gz"]
    paths = [shard(tmp_path / "in" / name, usual, range(n, 24, 2)) for n, name in enumerate(names)]
    (hdfs / "shards").put({path.name: path for path in paths})
    result = cnn_mr.prepare(f"{hdfs}/shards", tmp_path / "out", runner="spark", conf_path=hadoop_conf)
    assert result == cnn_mr.prepare(tmp_path / "in", tmp_path / "local")
