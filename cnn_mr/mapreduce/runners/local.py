"""Runs tasks side by side in worker processes on this machine."""

import logging
import os
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

from mrjob.local import LocalMRJobRunner

from cnn_mr.errors import Error
from cnn_mr.mapreduce import failure
from cnn_mr.mapreduce.machine import usable_cores, usable_memory
from cnn_mr.mapreduce.runners.runner import Settings
from cnn_mr.mapreduce.runners.simulated import Simulated, SimulatingRunner
from cnn_mr.mapreduce.runners.stalls import LOOK_SECONDS, Stalled, wait_unless_stopped
from cnn_mr.mapreduce.runners.workers import Task, Workers
from cnn_mr.mapreduce.work import MB, Output, Work

log = logging.getLogger(__name__)

# As on Hadoop.
ATTEMPTS = 4


class _WarmRunner(Simulated, LocalMRJobRunner):
    """mrjob's local runner starts an interpreter for each task, which costs more than the task's arithmetic. Its
    process pool also hangs when a worker is killed, and would hand the run's lock down to orphans."""

    def __init__(self, work: Work, workers: Workers, **options: Any) -> None:
        super().__init__(work, **options)
        self._job = work.job
        self._workers = workers

    def _bootstrap_mrjob(self) -> bool:
        return False

    def _num_cores(self) -> int:
        return int(self._opts["num_cores"])

    def _run_multiple(self, funcs: Iterable[Callable[[], None]], num_processes: int | None = None) -> None:
        with ThreadPoolExecutor(self._num_cores()) as threads:
            try:
                running = {threads.submit(func) for func in funcs}
                while running:
                    ended, running = wait(running, LOOK_SECONDS, FIRST_COMPLETED)
                    for task in ended:
                        task.result()
                    if self._work.meanwhile:
                        self._work.meanwhile()
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self._workers.close()
                raise

    def _invoke_task_func(self, task_type: str, step_num: int, task_num: int) -> Callable[..., None]:
        return partial(self._invoke, f"{task_type} {task_num} of {self._job.__name__}", task_type, step_num)

    def _invoke(
        self,
        name: str,
        task_type: str,
        step: int,
        stdin: BinaryIO,
        stdout: BinaryIO,
        stderr: BinaryIO,
        wd: str,
        env: dict[str, str],
    ) -> None:
        job, arguments = f"{self._job.__module__}:{self._job.__name__}", self._args_for_task(step, task_type)
        task = Task(job, arguments, stdin.name, stdout.name, stderr.name, wd, env)
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                # `setup` commands prepare each task's own environment.
                if self._setup_wrapper_script_path:
                    status = _run_alone(self._substep_args(step, task_type), task)
                else:
                    status = self._workers.run(self._task_python_bin(), task)
            except Stalled as stalled:
                cause, advice = str(stalled), ""
            else:
                if not status:
                    return
                if status > 0:
                    said = Path(task.stderr).read_text("utf-8", "replace").strip()
                    raise Error(failure.found_in(said) or f"a task failed: {said.rpartition(chr(10))[2] or status}")
                cause, advice = f"it was killed by signal {-status}", " Is the machine short of memory?"
            if attempts_left and not self._workers.closed:
                log.warning("Running %s again in another process, because %s.", name, cause)
        raise Error(f"{name} was lost {ATTEMPTS} times, last because {cause}.{advice}")


def _run_alone(command: list[str], task: Task) -> int:
    with open(task.stdin, "rb") as stdin, open(task.stdout, "wb") as stdout, open(task.stderr, "ab") as stderr:
        environment = os.environ | task.environment
        process = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=task.folder, env=environment)

    def has_ended(seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        return process.returncode is not None

    with process:
        wait_unless_stopped(process.pid, has_ended)
    return process.returncode


class LocalRunner(SimulatingRunner):
    alias = "local"
    uses_workers = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._workers = Workers()
        self._resources.callback(lambda: self._workers.close())

    def _tasks_at_once(self, work: Work) -> int:
        by_memory = usable_memory() // MB // work.needs.mapper_mb
        fitting = max(1, min(self.room, usable_cores() // self._cores_a_task, by_memory))
        return min(work.mappers, self.settings.workers or self.options.get("num_cores") or fitting)

    def run(self, work: Work) -> Output:
        if self._workers.closed:  # An error has ended the last job.
            self._workers = Workers()
        with self._simulated(work) as keywords:
            self._cleaner.submit(int).result()  # Or two jobs' updates would be on the disk together.
            runner = _WarmRunner(work, self._workers, **keywords | {"num_cores": self._tasks_at_once(work)})
            try:
                runner.run()
                return self._output_of(runner)
            finally:
                self._cleaner.submit(runner.cleanup)

    @cached_property
    def _cleaner(self) -> ThreadPoolExecutor:
        """Removes a job's files while the driver stores its result, when the other cores have nothing to do."""
        return self._resources.enter_context(ThreadPoolExecutor(1))
