"""Runs a job's task on a Spark partition. Records between tasks are (key, the job's own line)."""

import io
import pkgutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cnn_mr.datasets.manifest import ShardEntry, shard_name
from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce import failure, side_files
from cnn_mr.mapreduce.jobs.base import ShardPointers, job_arguments
from cnn_mr.storage.temporary import remove_abandoned_folders, temporary_folder

Options = Mapping[str, str | bytes]
Records = list[tuple[bytes, bytes]]
# The key of the lines that a mapper has left for the driver.
LEFT = b""


def map_partition(
    number: int, pieces: Iterable[bytes], job: str, options: Options, entries: list[Any] | None, given: bytes = b""
) -> Records:
    remove_abandoned_folders()  # A lost executor leaves its copy of a shard.
    with temporary_folder() as folder:
        path = folder / shard_name(number)
        with path.open("wb") as file:
            file.writelines(pieces)
        (folder / side_files.of_mapper(number)).write_bytes(given)
        shard = Shard(number, path, ShardEntry.model_validate(entries[number])) if entries else None
        records = _execute(job, folder, "--mapper", options, [ShardPointers().write(None, shard)])
        return records + [(LEFT, side_file.read_bytes()) for side_file in folder.glob(f"{side_files.PREFIX}*")]


def reduce_partition(_: int, records: Iterable[tuple[bytes, bytes]], job: str, options: Options, __: object) -> Records:
    """A reducer's own file comes among its records, as a line whose key is the file's name."""
    with temporary_folder() as folder:
        lines = []
        for key, line in sorted(records):
            if line.startswith((name := side_files.of_reducer(key.decode())).encode()):
                (folder / name).write_bytes(line)
            else:
                lines.append(line)
        return _execute(job, folder, "--reducer", options, lines)


def _execute(job: str, folder: Path, task: str, options: Options, lines: Iterable[bytes]) -> Records:
    arguments, output = [task, f"--side-files={folder}", *job_arguments(options, folder)], io.BytesIO()
    try:
        pkgutil.resolve_name(job)(arguments).sandbox(iter(lines), output).execute()
    except Exception as error:
        raise RuntimeError(failure.as_line(error).decode().replace(f"{folder}/", "")) from error
    return [(line[: line.index(b"\t")], line) for line in output.getvalue().splitlines()]
