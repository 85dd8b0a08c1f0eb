"""Runs a job's task on a Spark partition. Spark shuffles the same binary records as Hadoop does."""

import io
import pkgutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cnn_mr.mapreduce import failure, shuffle
from cnn_mr.mapreduce.jobs.base import Job
from cnn_mr.storage.temporary import remove_abandoned_folders, temporary_folder

# Spark's records should be small.
PIECE_BYTES = 2**23


class Task(NamedTuple):
    """`job` is `module:Class`, and `given` the file of its `--given`."""

    job: str
    given: bytes
    reduces: bool
    cores: int


def read_shard(lines: Iterable[bytes], task: Task) -> Iterator[bytes]:
    """A line of input, and then the shard that it points at, for the executor to keep."""
    [line] = lines
    with (
        _job(task, "--mapper") as (job, _),
        job.wire.read(line)[1][0].on_this_machine() as path,
        path.open("rb") as file,
    ):
        yield line
        yield from iter(lambda: file.read(PIECE_BYTES), b"")


def map_partition(records: Iterable[bytes], task: Task) -> Iterator[shuffle.Record | bytes]:
    """`records` are a line of input, or what `read_shard` gave."""
    line = next(records := iter(records))
    with _job(task, "--mapper") as (job, folder), (folder / "output").open("w+b") as output:
        if piece := next(records, b""):
            remove_abandoned_folders()  # A lost executor leaves its copy of a shard.
            name = job.wire.read(line)[1][0].name
            with job.copies.setdefault(name, folder / name).open("wb") as file:
                file.write(piece)
                file.writelines(records)
        job.sandbox([line], output).execute()
        output.seek(0)
        yield from shuffle.read(output) if task.reduces else output


def reduce_partition(records: Iterable[shuffle.Record], task: Task) -> list[bytes]:
    """The records come in no order, so they wait on the disk."""
    with _job(task, "--reducer") as (job, folder):
        with (folder / "records").open("wb") as file:
            for key, value in records:
                shuffle.write(file, key, [value])
        waiting = io.BytesIO(shuffle.request([str(folder / "records")], 0, 1))
        job.sandbox(waiting, output := io.BytesIO()).execute()
    return [output.getvalue()]


@contextmanager
def _job(task: Task, kind: str) -> Iterator[tuple[Job, Path]]:
    with temporary_folder() as folder:
        (folder / "given").write_bytes(task.given)
        arguments = [kind, f"--given={folder / 'given'}", f"--cores={task.cores}", *["--shuffle=files"] * task.reduces]
        try:
            yield pkgutil.resolve_name(task.job)(arguments), folder
        except Exception as error:
            raise RuntimeError(failure.as_line(error).decode().replace(f"{folder}/", "")) from error
