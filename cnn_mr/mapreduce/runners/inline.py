"""Runs every task in the driver's own process."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path

from mrjob.inline import InlineMRJobRunner

from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce import failure, shuffle
from cnn_mr.mapreduce.runners.simulated import Simulated, SimulatingRunner
from cnn_mr.mapreduce.work import Output, Work
from cnn_mr.storage.temporary import temporary_folder


class _Runner(Simulated, InlineMRJobRunner):
    def _run_multiple(self, funcs: Iterable[Callable[[], None]], num_processes: int | None = None) -> None:
        for func in funcs:
            func()
            self._task_has_ended()


class InlineRunner(SimulatingRunner):
    alias = "inline"

    def run(self, work: Work) -> Output:
        try:
            if not (work.model or work.probes):
                return self._directly(work)
            with self._simulated(work) as keywords, _Runner(work, **keywords) as runner:
                runner.run()
                return self._output_of(runner)
        except MemoryError as error:
            raise Error(failure.describe(error)) from error

    def _directly(self, work: Work) -> Output:
        """mrjob changes the working folder and the standard streams for each task, which only a network may need."""
        with os_errors("run a job"), temporary_folder() as folder:
            (folder / "given").write_bytes(self._given(work))
            options = [f"--given={folder / 'given'}", *[f"--shuffle={self.shuffle}"] * work.reduces]

            def execute(kind: str, number: int, line: bytes) -> Path:
                with (path := folder / f"{kind}-{number}").open("wb") as output:
                    work.job([f"--{kind}", *options]).sandbox(io.BytesIO(line), output).execute()
                if work.meanwhile:
                    work.meanwhile()
                return path

            parts = [execute("mapper", *numbered) for numbered in enumerate(self._input_lines(work))]
            if work.reduces:
                paths, count = list(map(str, parts)), work.needs.reducers
                parts = [execute("reducer", own, shuffle.request(paths, own, count)) for own in range(count)]
            return self._parsed(map(Path.read_bytes, parts))
