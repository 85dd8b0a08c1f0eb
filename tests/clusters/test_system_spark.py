"""spark-submit puts Spark's zip of Py4J first on the path. Py4J finds no jar beside that."""

import importlib.util
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import py4j
import pytest
from py4j.java_gateway import find_jar_path

import cnn_mr
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.runners import Settings, make_runner
from cnn_mr.storage import Hdfs, hadoop_client
from tests.clusters.conftest import HADOOP
from tests.samples import ROOT, need

# Not the installed one, whose jar Py4J would find under `sys.prefix`.
VERSION = "0.10.9.0"


@pytest.mark.parametrize("has_jar", [True, False], ids=["Spark's jar", "the installed jar"])
def test_hdfs_is_reached_with_sparks_own_py4j(hdfs, tmp_path, has_jar):
    (archive := tmp_path / f"python/lib/py4j-{VERSION}-src.zip").parent.mkdir(parents=True)
    with zipfile.ZipFile(archive, "w") as files:
        for path in Path(py4j.__file__).parent.glob("*.py"):
            files.writestr(f"py4j/{path.name}", path.read_text().replace(py4j.__version__, VERSION))
    (jar := tmp_path / f"jars/py4j-{VERSION}.jar").parent.mkdir()
    if has_jar:
        jar.write_bytes(Path(find_jar_path()).read_bytes())
    hdfs.put({"file": b"found"})
    program = (
        "import sys; from cnn_mr.storage import Hdfs, hadoop_client; "
        "print(Hdfs(sys.argv[1], (sys.argv[2],)).read().decode(), hadoop_client.py4j_jar())"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", program, f"{hdfs}/file", HADOOP / "bin/hadoop"],
        env=os.environ | {"PYTHONPATH": f"{archive}:{ROOT}"},
        text=True,
    )
    assert said.split() == ["found", str((jar if has_jar else Path(find_jar_path())).resolve())]


def test_a_missing_jar_is_named(monkeypatch):
    monkeypatch.setattr(hadoop_client, "py4j_jar", lambda: None)
    with pytest.raises(cnn_mr.Error, match="Py4J's jar"):
        Hdfs("hdfs:///file", ("hadoop", "without a jar")).read()


@pytest.mark.parametrize(
    ("hadoop", "cause"),
    [("false", "Hadoop's client did not start"), ("no-hadoop", "`no-hadoop` command was not found")],
)
def test_spark_says_why_it_passes_over_its_default_hdfs(caplog, hadoop, cause):
    need(importlib.util.find_spec("pyspark"), "PySpark is not installed")
    configuration = Configuration(mrjob_args=["--spark-master", "spark://127.0.0.1:1", "--hadoop-bin", hadoop])
    with make_runner("spark", Settings(configuration)) as runner:
        runner._context = SimpleNamespace(
            _jsc=SimpleNamespace(hadoopConfiguration=lambda: {"fs.defaultFS": "hdfs://127.0.0.1:1"}),
            getConf=lambda: {"spark.driver.host": "127.0.0.1"},
        )
        assert str(runner.depot.lasting_folder("any")).startswith("driver://")
    assert re.search(rf"WARNING .* cannot go in hdfs://127.0.0.1:1.*{cause}", caplog.text)
