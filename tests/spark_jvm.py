"""Options with which Spark's JVMs, which live for seconds in the tests, start in half the time."""

import fcntl
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.samples import ROOT

# Java's own log would go to stdout, which Spark's launcher reads.
OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xlog:disable -Dspark.ui.enabled=false"
# The JVM writes the archive as it ends, which it does when its input closes.
A_JOB = """
import pyspark
context = pyspark.SparkContext("local")
context.parallelize([(1, 2)]).partitionBy(1).collect()
context.stop()
context._gateway.proc.communicate()
"""


def options():
    """With an archive of the classes that a job loads. Java ignores one that is of other jars."""
    jars = Path(find_spec("pyspark").origin).with_name("jars")
    archive = ROOT / f"build/spark/{jars.stat().st_mtime_ns}.jsa"
    archive.parent.mkdir(parents=True, exist_ok=True)
    with archive.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            unfinished = archive.with_name("unfinished")
            environment = {"JAVA_TOOL_OPTIONS": OPTIONS, "SPARK_SUBMIT_OPTS": f"-XX:ArchiveClassesAtExit={unfinished}"}
            environment |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
            subprocess.run([sys.executable, "-c", A_JOB], env=os.environ | environment, check=True)
            unfinished.rename(archive)
    return f"{OPTIONS} -XX:SharedArchiveFile={archive}"
