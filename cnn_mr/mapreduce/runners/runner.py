"""What all runners do: lay out a job's inputs for mrjob, and read its output."""

import glob
import logging
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self, cast

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.cores import usable_cores
from cnn_mr.mapreduce.jobs.base import ShardPointers, job_arguments
from cnn_mr.mapreduce.wire import WireProtocol
from cnn_mr.mapreduce.work import Output, Work
from cnn_mr.storage.temporary import remove_abandoned_folders, temporary_folder

log = logging.getLogger(__name__)

MAX_PARALLEL = 1024


@dataclass(frozen=True)
class Settings:
    """How jobs are executed. None of it changes the weights.

    `owner` names what the jobs are for, such as a run, so that its next driver can clear up after a killed one.
    """

    configuration: Configuration
    workers: int | None = None
    threads: int | None = None
    environment: Path | None = None
    owner: str = ""

    def __post_init__(self) -> None:
        for name, value in (("workers", self.workers), ("threads", self.threads)):
            if value is not None and not 1 <= value <= MAX_PARALLEL:
                raise Error(f"--{name} must be from 1 to {MAX_PARALLEL}, not {value}.")
        if self.environment:
            with os_errors(f"read {self.environment}"):
                self.environment.open("rb").close()


class Runner(ABC):
    """Lives for a whole run, as a context manager, and runs one job at a time. It starts nothing before the first."""

    alias: str
    # Whether tasks may land on several machines.
    is_cluster = False
    uses_workers = False
    # How many tasks fit into one machine's GPUs together. A cluster's scheduler goes by its own count.
    room = MAX_PARALLEL
    # Of the pipeline in each task. Every stage has threads of its own.
    stages = 1

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.options = settings.configuration.options(self.alias)
        self._resources = ExitStack()
        self._copies: dict[str, DataSet] = {}
        for flag, alias in (("--cluster-id", "emr"), ("--spark-master", "spark")):
            if alias != self.alias and any(word.startswith(flag) for word in settings.configuration.arguments):
                raise Error(f"{flag} needs -r {alias}.")
        if settings.workers and settings.workers > 1 and not self.uses_workers:
            log.warning("The %s runner makes no use of --workers; -r local does.", self.alias)

    def __enter__(self) -> Self:
        remove_abandoned_folders()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._resources.__exit__(*exception)

    @abstractmethod
    def run(self, work: Work) -> Output:
        """Map, reduce if the job has a reducer, and return the output in no particular order."""

    def stage(self, dataset: DataSet) -> None:  # noqa: B027
        """Bring the data to where jobs will read it, before a cluster is started that would idle meanwhile."""

    def forget(self, dataset: DataSet) -> None:
        """No later job needs this temporary data set."""
        self._copies.pop(str(dataset.folder), None)
        for pointers in self._folder.glob(f"input-*-{dataset.manifest.fingerprint}"):
            shutil.rmtree(pointers)

    def rehearse(self, dataset: DataSet) -> dict[str, Any]:
        """What `run` would create outside this machine, by name. Touches nothing."""
        return {}

    def _threads(self, work: Work) -> int:
        """For each stage. Unless asked, tasks that share this machine divide its cores, and a cluster's take one."""
        if self.settings.threads or self.is_cluster:
            return self.settings.threads or 1
        return max(1, min(usable_cores() // self._tasks_at_once(work) // self.stages, work.needs.useful_threads))

    @property
    def _cores_a_task(self) -> int:
        """The least that it needs."""
        return (self.settings.threads or 1) * self.stages

    def _tasks_at_once(self, work: Work) -> int:
        return 1

    def _job_options(self, work: Work) -> dict[str, str | bytes]:
        return {**work.options, "threads": str(self._threads(work))}

    def _on_this_machine(self, dataset: DataSet) -> DataSet:
        key = str(dataset.folder)
        if key not in self._copies:
            self._copies[key] = self._resources.enter_context(dataset.on_this_machine())
        return self._copies[key]

    @cached_property
    def _folder(self) -> Path:
        """For the jobs' inputs and mrjob's own files."""
        return self._resources.enter_context(temporary_folder())

    @contextmanager
    def _prepared(self, work: Work, inputs: str | None = None, *more: str) -> Iterator[dict[str, Any]]:
        """The keywords for mrjob's runner. By default the job's inputs point at shards on this machine."""
        if "#" in str(self._folder) or os.path.expandvars(self._folder) != str(self._folder):
            raise Error(f"mrjob cannot use {tempfile.gettempdir()}, for its `#` or `$`.\nSet TMPDIR to another folder.")
        with os_errors(f"run a job in {self._folder}"):
            arguments = [
                "-r",
                self.alias,
                "--local-tmp-dir",
                str(self._folder),
                *self.settings.configuration.arguments,
                *more,
            ]
            arguments += [*job_arguments(self._job_options(work), self._folder), inputs or self._pointers(work)]
            yield dict(_keywords(cast(Hashable, work.job), tuple(arguments)))

    @contextmanager
    def _simulated(self, work: Work) -> Iterator[tuple[dict[str, Any], Callable[[str], Output]]]:
        """The keywords for a job on this machine, and a function that reads its output, given the folder."""
        side_files = self._folder / "side-files"
        with self._prepared(work, None, *([f"--side-files={side_files}"] if work.side_files else [])) as keywords:
            if work.side_files:
                shutil.rmtree(side_files, ignore_errors=True)
                side_files.mkdir()
            for name, content in work.side_files.items():
                (side_files / name).write_bytes(content)
            yield (
                keywords,
                lambda folder: _read_output(Path(folder)) + (_read_output(side_files) if work.side_files else []),
            )

    def _pointers(self, work: Work) -> str:
        shards = self._on_this_machine(work.dataset).shards if work.dataset else None
        folder = self._folder / f"input-{work.mappers}-{work.dataset and work.dataset.manifest.fingerprint}"
        if not folder.exists():
            folder.mkdir()
            for number in range(work.mappers):
                (folder / f"{number:05d}").write_bytes(
                    ShardPointers().write(None, shards[number] if shards else None) + b"\n"
                )
        return glob.escape(str(folder))


@lru_cache(maxsize=4)  # Every iteration's jobs have the same arguments, which mrjob takes 20 ms to parse.
def _keywords(job: Any, arguments: tuple[str, ...]) -> dict[str, Any]:
    # Without a sandbox mrjob asks for sys.stdin's buffer, which a notebook's does not have.
    return dict(job(list(arguments)).sandbox()._runner_kwargs())


def parse_output(parts: Iterable[bytes]) -> Output:
    """mrjob's `cat_output` would put each long line together from pieces of 1 KB."""
    wire = WireProtocol()
    return [wire.read(line) for part in parts for line in part.splitlines()]


def _read_output(folder: Path) -> Output:
    return parse_output(part.read_bytes() for part in folder.glob("part-*"))
