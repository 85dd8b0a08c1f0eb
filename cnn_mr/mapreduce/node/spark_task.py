"""Runs a job's task on a Spark partition. Spark shuffles the same binary records as Hadoop does."""

import io
import os
import pkgutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from cnn_mr.backends.cuda import hardware
from cnn_mr.errors import Error
from cnn_mr.mapreduce import failure, shuffle
from cnn_mr.mapreduce.jobs.base import AnyJob, task_arguments
from cnn_mr.storage import Local
from cnn_mr.storage.temporary import remove_abandoned_folders, temporary_folder

# Spark's records should be small.
PIECE_BYTES = 2**23
# Its arguments are the folder with cnn-mr and its libraries, the job, and the job's own.
_RUN_JOB = "import pkgutil, site, sys; site.addsitedir(sys.argv.pop(1)); pkgutil.resolve_name(sys.argv.pop(1)).run()"


class Task(NamedTuple):
    """`job` is `module:Class`, and `given` the file of its `--given`."""

    job: str
    given: bytes
    reduces: bool
    cores: int


def read_shard(lines: Iterable[bytes], task: Task) -> Iterator[bytes]:
    """The shard that a line of input points at, in pieces, for the executor to keep."""
    [line] = lines
    with (
        _job(task, "mapper") as (job, _),
        job.wire.read(line)[1].place.on_this_machine() as path,
        path.open("rb") as file,
    ):
        yield from iter(lambda: file.read(PIECE_BYTES), b"")


def map_partition(records: Iterable[bytes], task: Task) -> Iterator[shuffle.Record | bytes]:
    """`records` are a line of input, and perhaps what `read_shard` gave."""
    line = next(records := iter(records))
    with _job(task, "mapper") as (job, folder), (folder / "output").open("w+b") as output:
        if piece := next(records, b""):
            remove_abandoned_folders()  # A lost executor leaves its copy of a shard.
            key, shard = job.wire.read(line)
            with (copy := folder / shard.place.name).open("wb") as file:
                file.write(piece)
                file.writelines(records)
            line = job.wire.write(key, shard._replace(place=Local(copy)))
        if job.context.gpu_bytes and hardware.has_driver():
            _map_in_a_child(task, _arguments(task, "mapper", folder), line, output)
        else:
            job.sandbox([line], output).execute()
        output.seek(0)
        yield from shuffle.read(output) if task.reduces else output


def _map_in_a_child(task: Task, arguments: list[str], line: bytes, output: IO[bytes]) -> None:
    """Spark keeps a worker for each core and uses them in turn. Each would keep a CUDA context, and fill the GPU."""
    command = [sys.executable, "-P", "-c", _RUN_JOB, str(Path(__file__).parents[3]), task.job, *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, input=line, stdout=output, stderr=subprocess.PIPE, env=environment, check=False)
    sys.stderr.write(said := done.stderr.decode(errors="replace"))
    if done.returncode:
        cause = said.strip().rpartition("\n")[2] if done.returncode > 0 else f"killed by signal {-done.returncode}"
        raise Error(failure.found_in(said) or f"a task failed: {cause}")


def reduce_partition(records: Iterable[shuffle.Record], task: Task) -> list[bytes]:
    """The records come in no order, so they wait on the disk."""
    with _job(task, "reducer") as (job, folder):
        with (folder / "records").open("wb") as file:
            for key, value in records:
                shuffle.write(file, key, [value])
        waiting = io.BytesIO(shuffle.request([str(folder / "records")], 0, 1))
        job.sandbox(waiting, output := io.BytesIO()).execute()
    return [output.getvalue()]


def _arguments(task: Task, kind: str, folder: Path) -> list[str]:
    return [*task_arguments(kind, folder), f"--cores={task.cores}"]


@contextmanager
def _job(task: Task, kind: str) -> Iterator[tuple[AnyJob, Path]]:
    with temporary_folder() as folder:
        (folder / "given").write_bytes(task.given)
        try:
            yield pkgutil.resolve_name(task.job)(_arguments(task, kind, folder)), folder
        except Exception as error:
            raise RuntimeError(failure.as_line(error).decode().replace(f"{folder}/", "")) from error
