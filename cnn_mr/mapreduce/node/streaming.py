"""Runs a job's task under Hadoop streaming, where a mapper's input is its shard itself."""

import io
import os
import runpy
import struct
import subprocess
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

from cnn_mr.datasets.dataset import MANIFEST
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.shard import Shard
from cnn_mr.errors import Error
from cnn_mr.mapreduce import failure
from cnn_mr.mapreduce.jobs.base import ShardJob, ShardPointers
from cnn_mr.training.contribution import MissingShard

_ERROR = f"{failure.KEY}\t".encode()

# By default a JVM maps over a gigabyte for classes and compiled code, and stacks for a collector on each core.
# A cluster's own options come first, and Java refuses to start with two collectors.
SMALL_JVM = ["-XX:CompressedClassSpaceSize=64m", "-XX:ReservedCodeCacheSize=64m"]
SMALL_JVM += ["-XX:-UseG1GC", "-XX:-UseParallelGC", "-XX:+UseSerialGC"]
# For the JVM with which a task fetches and leaves files.
SHELL_HEAP_MB = 100


def run_task(script: str, arguments: list[str]) -> str:
    """Returns what went wrong, or nothing."""
    try:
        names = runpy.run_path(script)
        [job] = [value for value in names.values() if isinstance(value, type) and ShardJob in value.__bases__]
        if "--reducer" in arguments:
            _reduce(job, arguments)
        else:
            lines = _spooled_shard() if Path(MANIFEST).exists() else sys.stdin.buffer
            _execute(job(arguments), lines)
    except Exception as error:
        traceback.print_exc()
        return failure.describe(error)
    return ""


def _execute(task: ShardJob, lines: Iterable[bytes]) -> None:
    task.side_files = _InClusterStorage()
    task.sandbox(lines, sys.stdout.buffer, sys.stderr.buffer).execute()


class _InClusterStorage:
    """Hadoop commits what a task leaves in its own output folder, and only from the attempt that succeeds."""

    def fetch(self, name: str) -> bytes:
        output = os.environ["mapreduce_output_fileoutputformat_outputdir"]  # noqa: SIM112
        return self._shell("-cat", f"{output.rstrip('/').rpartition('/')[0]}/side-files/{name}")

    def leave(self, name: str, content: bytes) -> None:
        folder = os.environ["mapreduce_task_output_dir"]  # noqa: SIM112
        self._shell("-put", "-f", "-d", "-", f"{folder}/{name}", content=content)

    def _shell(self, *arguments: str, content: bytes = b"") -> bytes:
        """The container has Hadoop's class path and the job's credentials, but need not have a `hadoop` command."""
        java = os.path.join(os.environ["JAVA_HOME"], "bin/java") if "JAVA_HOME" in os.environ else "java"
        options = [f"-Xmx{SHELL_HEAP_MB}m", *SMALL_JVM, "-XX:TieredStopAtLevel=1", "-XX:+DisplayVMOutputToStderr"]
        command = [java, *options, "org.apache.hadoop.fs.FsShell", "-conf", "job.xml", *arguments]
        done = subprocess.run(command, input=content, capture_output=True, check=False)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Error(f"a task cannot reach {arguments[-1]}: {cause}")
        return done.stdout


def _spooled_shard() -> io.BytesIO:
    """Copy the shard from stdin to the task's folder, and return a pointer to it.

    Taking the shard as input lets Hadoop run the task beside its data, and read it with the job's own credentials.
    The shard arrives as pairs of an offset and a record, each after its length.
    """
    origin = os.environ["mapreduce_map_input_file"]  # noqa: SIM112
    path, stdin = Path(origin.rpartition("/")[2]), sys.stdin.buffer
    with path.open("wb") as file:
        while header := stdin.read(16):
            file.write(stdin.read(struct.unpack(">iqi", header)[2]))
    manifest = Manifest.decode(Path(MANIFEST).read_bytes(), MANIFEST)
    number = manifest.shard_names.index(path.name)
    return io.BytesIO(ShardPointers().write(None, Shard(number, path, manifest.shards[number])))


def _reduce(job: type[ShardJob], arguments: list[str]) -> None:
    def lines() -> Iterator[bytes]:
        """Mappers' errors go on to the driver."""
        for line in sys.stdin.buffer:
            if line.startswith(_ERROR):
                sys.stdout.buffer.write(line)
            else:
                yield line

    remaining = lines()
    try:
        _execute(job(arguments), remaining)
    except MissingShard:
        # Another attempt would miss it too. The driver has the mapper's error, or finds a slice missing.
        for _ in remaining:
            pass
