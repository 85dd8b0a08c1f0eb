"""Runs tasks side by side in worker processes on this machine.

mrjob's local runner is not used: it starts an interpreter for each task, which costs more than the task's arithmetic.
Its process pool also hangs when a worker is killed, and would hand the run's lock down to orphans.
"""

import logging
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from functools import cached_property
from pathlib import Path

from cnn_mr.backends.cuda.sharing import SHARES, shares_of
from cnn_mr.errors import Error
from cnn_mr.mapreduce import failure
from cnn_mr.mapreduce.jobs.base import task_arguments
from cnn_mr.mapreduce.machine import usable_cores, usable_memory
from cnn_mr.mapreduce.runners.runner import Settings
from cnn_mr.mapreduce.runners.single_machine import SingleMachineRunner
from cnn_mr.mapreduce.runners.stalls import LOOK_SECONDS, Stalled
from cnn_mr.mapreduce.runners.task_setup import TaskSetup
from cnn_mr.mapreduce.runners.workers import Task, Workers
from cnn_mr.mapreduce.work import MB, AnyWork
from cnn_mr.storage.extents import unique

log = logging.getLogger(__name__)

# As on Hadoop.
ATTEMPTS = 4


class LocalRunner(SingleMachineRunner):
    alias = "local"
    uses_workers = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._workers = Workers()
        self._resources.callback(lambda: self._workers.close())
        if self._options.get("local_tmp_dir"):
            log.warning("The local runner makes no use of --local-tmp-dir. Set TMPDIR instead.")

    @cached_property
    def _setup(self) -> TaskSetup:
        return TaskSetup(self._options, self._folder / unique("files"))

    def _tasks_at_once(self, work: AnyWork) -> int:
        needs = work.needs
        limits = [usable_cores() // self._cores_for(needs.stages), usable_memory() // MB // needs.mapper_mb]
        if needs.gpu_bytes and self._nodes and (memory := self._nodes[0].memory.get("cuda")):
            # Any more would only wait for the GPUs' memory.
            on_each_gpu = SHARES // shares_of(needs.gpu_bytes, memory)
            limits.append(self._nodes[0].devices["cuda"] * on_each_gpu // needs.stages)
        return min(work.mappers, self.settings.workers or self._options.get("num_cores") or max(1, min(limits)))

    def _run_tasks(self, work: AnyWork, kind: str, folder: Path, inputs: Iterable[bytes]) -> list[Path]:
        if self._workers.closed:  # An error has ended the last job.
            self._workers = Workers()
        arguments, outputs, running = task_arguments(kind, folder), [], set()
        with ThreadPoolExecutor(self._tasks_at_once(work)) as threads:
            try:
                for number, line in enumerate(inputs):
                    stem = folder / f"{kind}-{number}"
                    stdin, stdout, stderr = (f"{stem}.{stream}" for stream in ("input", "output", "errors"))
                    Path(stdin).write_bytes(line)
                    task = Task(work.job_name, arguments, stdin, stdout, stderr, str(stem), self._setup.environment)
                    name = f"{kind} {number} of {work.job.__name__}"
                    running.add(threads.submit(self._attempt, name, self._setup.command_in(stem), task))
                    outputs.append(Path(stdout))
                while running:
                    ended, running = wait(running, LOOK_SECONDS, FIRST_COMPLETED)
                    for future in ended:
                        future.result()
                    if work.meanwhile:
                        work.meanwhile()
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self._workers.close()
                raise
        return outputs

    def _attempt(self, name: str, command: list[str], task: Task) -> None:
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                # `--setup` commands prepare each task's own environment.
                status = self._workers.run(command, task, reuse=not self._setup.commands)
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
