"""What the inline and local runners change in mrjob's simulation of Hadoop."""

import os
from collections import defaultdict
from typing import Any

from mrjob.conf import combine_local_envs

from cnn_mr.mapreduce.work import Work


class Simulated:
    """Mixed into mrjob's runners."""

    def __init__(self, work: Work, **options: Any) -> None:
        self._work, self._reducers = work, 0
        super().__init__(**options)

    def _input_paths_for_step(self, step_num: int) -> list[str]:
        """In order, so that a mapper has its shard's number."""
        return sorted(super()._input_paths_for_step(step_num))  # type: ignore[misc]

    def _sort_reducer_input(self: Any, step_num: int, num_map_tasks: int) -> None:
        """The shuffle, straight into the reducers' inputs. mrjob would write one sorted file, and then cut it up."""
        by_key = defaultdict(list)
        for number in range(num_map_tasks):
            with open(self._task_output_path("mapper", step_num, number), "rb", buffering=2**20) as lines:
                for line in lines:
                    by_key[line[: line.index(b"\t")]].append(line)
        self._reducers = min(self._work.needs.reducers, len(by_key))
        for number, opened in zip(range(self._reducers), self._yield_split_fileobjs("reducer", step_num), strict=False):
            with opened as file:
                file.writelines(line for key in sorted(by_key)[number :: self._reducers] for line in by_key[key])

    def _split_reducer_input(self, step_num: int) -> int:
        return self._reducers

    def _parse_task_counters(self, task_type: str, step_num: int) -> None:
        """Our tasks have none."""

    def _env_for_task(self, *task: Any) -> dict[str, str]:
        """Only what is added to this process's. Our tasks read none of the variables that imitate Hadoop's."""
        added = self._cmdenv()  # type: ignore[attr-defined]
        return dict(combine_local_envs({name: os.environ[name] for name in added if name in os.environ}, added))

    def _log_cause_of_error(self, error: Exception) -> None:
        """It would name a temporary file that means nothing to the user."""
