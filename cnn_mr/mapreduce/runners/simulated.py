"""mrjob's simulation of Hadoop, which the local runner uses, and our changes to it."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mrjob.conf import combine_local_envs

from cnn_mr.errors import os_errors
from cnn_mr.mapreduce import shuffle
from cnn_mr.mapreduce.machine import usable_memory
from cnn_mr.mapreduce.runners.runner import Capacity
from cnn_mr.mapreduce.runners.through_mrjob import ThroughMrjob
from cnn_mr.mapreduce.work import MB, Needs, Output, Work


class SimulatingRunner(ThroughMrjob):
    shuffle = "files"

    def capacity(self, needs: Needs) -> Capacity:
        return Capacity(task_mb=usable_memory() // MB)

    @contextmanager
    def _simulated(self, work: Work) -> Iterator[dict[str, Any]]:
        """The keywords for mrjob's runner. One single-line file for each mapper is what gives one map task each."""
        inputs = self._folder / "input"
        with os_errors(f"run a job in {self._folder}"):
            shutil.rmtree(inputs, ignore_errors=True)
            inputs.mkdir()
            for number, line in enumerate(self._input_lines(work)):
                (inputs / f"{number:06d}").write_bytes(line + b"\n")
        with self._prepared(work, glob.escape(str(inputs))) as keywords:
            yield keywords

    def _output_of(self, simulation: Any) -> Output:
        return self._parsed(part.read_bytes() for part in Path(simulation.get_output_dir()).glob("part-*"))


class Simulated:
    """Mixed into mrjob's runners."""

    def __init__(self, work: Work, **options: Any) -> None:
        self._work = work
        super().__init__(**options)

    def _input_paths_for_step(self, step_num: int) -> list[str]:
        """In order, so that a mapper has its shard's number."""
        return sorted(super()._input_paths_for_step(step_num))  # type: ignore[misc]

    def _sort_reducer_input(self: Any, step_num: int, num_map_tasks: int) -> None:
        """Nothing is sorted or copied. A reducer is told where the mappers' records lie, and reads its own there."""
        paths = [self._task_output_path("mapper", step_num, number) for number in range(num_map_tasks)]
        reducers = self._work.needs.reducers
        for number, opened in zip(range(reducers), self._yield_split_fileobjs("reducer", step_num), strict=False):
            with opened as file:
                file.write(shuffle.request(paths, number, reducers))

    def _split_reducer_input(self, step_num: int) -> int:
        return self._work.needs.reducers

    def _parse_task_counters(self, task_type: str, step_num: int) -> None:
        """Our tasks have none."""

    def _env_for_task(self, *task: Any) -> dict[str, str]:
        """Only what is added to this process's. Our tasks read none of the variables that imitate Hadoop's."""
        added = self._cmdenv()  # type: ignore[attr-defined]
        return dict(combine_local_envs({name: os.environ[name] for name in added if name in os.environ}, added))

    def _log_cause_of_error(self, error: Exception) -> None:
        """It would name a temporary file that means nothing to the user."""
