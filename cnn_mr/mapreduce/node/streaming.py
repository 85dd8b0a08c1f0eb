"""Runs a job's task under Hadoop streaming, where a mapper's input may be its shard itself."""

import os
import runpy
import struct
import sys
import traceback
from pathlib import Path

from cnn_mr.datasets.dataset import MANIFEST
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.mapreduce import failure, shuffle
from cnn_mr.mapreduce.jobs.base import AnyJob, Job
from cnn_mr.mapreduce.shards import ShardAddress
from cnn_mr.storage import Local
from cnn_mr.training.contribution import MissingShard

# How a file's name begins in a task's folder, if Hadoop's distributed cache has brought it.
CACHED = "cached-"


def run_task(script: str, arguments: list[str]) -> str:
    """Returns what went wrong, or nothing."""
    try:
        names = runpy.run_path(script, run_name="job").values()
        [job] = [
            kind for kind in names if isinstance(kind, type) and issubclass(kind, Job) and kind.__module__ == "job"
        ]
        task = job([*arguments, f"--cores={os.environ.get('mapreduce_map_cpu_vcores', 1)}"])  # noqa: SIM112
        task.copies |= {path.name.removeprefix(CACHED): path for path in Path.cwd().glob(f"{CACHED}*")}
        task.sandbox(sys.stdin.buffer, sys.stdout.buffer, sys.stderr.buffer)
        if "--reducer" in arguments:
            _reduce(task)
            return ""
        if Path(MANIFEST).exists():
            task.sandbox([_spooled_shard(task)], sys.stdout.buffer, sys.stderr.buffer)
        task.execute()
    except Exception as error:
        traceback.print_exc()
        return failure.describe(error)
    return ""


def _spooled_shard(task: AnyJob) -> bytes:
    """Copy the shard from stdin to the task's folder, and return a line that points at it.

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
    return task.wire.write(str(number), ShardAddress(Local(path), manifest.shards[number], number))


def _reduce(task: AnyJob) -> None:
    try:
        task.execute()
    except MissingShard:
        # Another attempt would miss it too. The driver gets the mapper's error, or finds a slice missing.
        for key, value in shuffle.read(sys.stdin.buffer):
            if key == failure.KEY.encode():
                sys.stdout.buffer.write(b"%s\t%s\n" % (key, value))
