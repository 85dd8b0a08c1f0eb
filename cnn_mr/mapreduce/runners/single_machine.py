"""A job on this machine. Nothing is sorted or copied: reducers read their records where the mappers left them."""

import shutil
from abc import abstractmethod
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from cnn_mr.errors import os_errors
from cnn_mr.mapreduce import shuffle
from cnn_mr.mapreduce.machine import usable_memory
from cnn_mr.mapreduce.runners.runner import Capacity, Runner
from cnn_mr.mapreduce.work import MB, AnyWork, Needs
from cnn_mr.storage.extents import unique


class SingleMachineRunner(Runner):
    def capacity(self, needs: Needs) -> Capacity:
        return Capacity(task_mb=usable_memory() // MB)

    @abstractmethod
    def _run_tasks(self, work: AnyWork, kind: str, folder: Path, inputs: Iterable[bytes]) -> list[Path]:
        """A mapper or a reducer for each input. Returns the files in the job's `folder` that have their outputs."""

    def _execute(self, work: AnyWork) -> list[bytes]:
        folder = self._folder / unique("job")
        self._cleaner.submit(int).result()  # Or two jobs' updates would be on the disk together.
        try:
            with os_errors(f"run a job in {self._folder}"):
                folder.mkdir()
                (folder / "given").write_bytes(self._given(work))
                parts = self._run_tasks(work, "mapper", folder, self._input_lines(work))
                if work.reduces:
                    paths, count = list(map(str, parts)), work.needs.reducers
                    requests = (shuffle.request(paths, number, count) for number in range(count))
                    parts = self._run_tasks(work, "reducer", folder, requests)
                return [part.read_bytes() for part in parts]
        finally:
            self._cleaner.submit(shutil.rmtree, folder, ignore_errors=True)

    @cached_property
    def _cleaner(self) -> ThreadPoolExecutor:
        """Removes a job's files while the driver stores its result, when the other cores have nothing to do."""
        return self._resources.enter_context(ThreadPoolExecutor(1))
