"""Runs every task in the driver's own process.

mrjob's inline runner is not used: it changes the working folder and the standard streams, which are the caller's.
"""

import io
from pathlib import Path

from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce import failure, shuffle
from cnn_mr.mapreduce.machine import usable_memory
from cnn_mr.mapreduce.runners.runner import Capacity, Runner
from cnn_mr.mapreduce.work import MB, Needs, Output, Work
from cnn_mr.storage.temporary import temporary_folder


class InlineRunner(Runner):
    alias = "inline"

    def capacity(self, needs: Needs) -> Capacity:
        return Capacity(task_mb=usable_memory() // MB)

    def run(self, work: Work) -> Output:
        try:
            with os_errors("run a job"), temporary_folder() as folder:
                return self._run_in(folder, work)
        except MemoryError as error:
            raise Error(failure.describe(error)) from error

    def _run_in(self, folder: Path, work: Work) -> Output:
        (folder / "given").write_bytes(self._given(work))
        options = [f"--given={folder / 'given'}", *["--shuffle=files"] * work.reduces]

        def execute(kind: str, number: int, line: bytes) -> Path:
            with (path := folder / f"{kind}-{number}").open("wb") as output:
                task = work.job([f"--{kind}", *options])
                task.meanwhile = work.meanwhile
                task.sandbox(io.BytesIO(line), output).execute()
            if work.meanwhile:
                work.meanwhile()
            return path

        parts = [execute("mapper", *numbered) for numbered in enumerate(self._input_lines(work))]
        if work.reduces:
            paths, count = list(map(str, parts)), work.needs.reducers
            parts = [execute("reducer", number, shuffle.request(paths, number, count)) for number in range(count)]
        return self._parsed(map(Path.read_bytes, parts))
