"""What all runners do: give a job its inputs and a place for its files, and read its output."""

import hashlib
import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, Self

from cnn_mr.backends import release_memory
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce import access
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.depot import Depot
from cnn_mr.mapreduce.jobs.base import pointer
from cnn_mr.mapreduce.jobs.reach import ReachJob
from cnn_mr.mapreduce.machine import usable_cores
from cnn_mr.mapreduce.wire import Wire
from cnn_mr.mapreduce.work import Needs, Output, Work
from cnn_mr.storage import Local, Location
from cnn_mr.storage.audience import OWNER
from cnn_mr.storage.temporary import remove_abandoned_folders, temporary_folder

log = logging.getLogger(__name__)

MAX_PARALLEL = 1024
# MapReduce cannot address nodes. A few tasks sample a cluster, and more would make every run wait.
PROBES = 4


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


class Capacity(NamedTuple):
    """How many mappers can run at once, and the most MB that one can have. None means that it is not known."""

    slots: int | None = None
    task_mb: int | None = None


class Runner(ABC):
    """Lives for a whole run, as a context manager, and runs one job at a time. It starts nothing before the first."""

    alias: str
    # Whether an engine schedules its tasks, which may land on several machines.
    is_cluster = False
    uses_workers = False
    # How many tasks fit into one machine's GPUs together. Any more that a scheduler starts will wait.
    room = MAX_PARALLEL
    # Of the pipeline in each task. Every stage has threads of its own.
    stages = 1
    # The fewest that a node has reported.
    node_cores = 0

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.options = settings.configuration.options(self.alias)
        self.wire = Wire(partial(access.locate, settings.configuration.storage))
        # Folders of cnn-mr's own, which this command writes or reads. The depot may be made in one of them.
        self.homes: list[Location] = []
        # A local folder on the disk of the command's output. The depot lies there, if it is on this machine.
        self.staging: Path | None = None
        # Whether the command has claimed its output, and so may clear up after an earlier driver.
        self.holds_claim = True
        self._resources = ExitStack()
        self._staged: dict[str, DataSet] = {}
        self._reached: dict[str, bool] = {}
        for flag, alias in (("--cluster-id", "emr"), ("--spark-master", "spark")):
            if alias != self.alias and any(word.startswith(flag) for word in settings.configuration.arguments):
                raise Error(f"{flag} needs -r {alias}.")
        if settings.workers and settings.workers > 1 and not self.uses_workers:
            log.warning("The %s runner makes no use of --workers; -r local does.", self.alias)

    def __enter__(self) -> Self:
        remove_abandoned_folders()
        return self

    def __exit__(self, *exception: Any) -> None:
        release_memory()
        self._resources.__exit__(*exception)

    @abstractmethod
    def run(self, work: Work) -> Output:
        """Map, reduce if the job has a reducer, and return the output in no particular order."""

    def rehearse(self, dataset: DataSet) -> dict[str, Any]:
        """What `run` would create outside this machine, by name. Touches nothing."""
        return {}

    def capacity(self, needs: Needs) -> Capacity:
        return Capacity()

    # Where tasks read and write.

    @property
    def is_on_this_machine(self) -> bool:
        """If so, tasks reach all that the driver does."""
        return not self.is_cluster

    @cached_property
    def depot(self) -> Depot:
        self._reached[f"{(folder := self._depot_folder())}/"] = True
        return Depot(folder)

    def _depot_folder(self) -> Location:
        (folder := (self.staging or self._folder) / "depot").mkdir()
        return Local(folder)

    def _own_folder(self, parent: Location, prefix: str = "") -> Location:
        """This driver's, in shared storage, and closed to other users.

        It is removed at the end, with those of the owner's killed drivers.
        """
        owner = prefix + hashlib.sha256((self.settings.owner or uuid.uuid4().hex).encode()).hexdigest()[:16]
        name = f"{owner}-{uuid.uuid4().hex[:8]}"
        # Listed now: by the end, the run may have a new driver.
        earlier = [entry for entry in parent.look().names if entry.startswith(owner)] if self.settings.owner else []

        def clear_up() -> None:
            try:
                parent.remove([name, *earlier * self.holds_claim])
            except Error as error:
                log.warning("Temporary files may be left: %s", error)

        self._resources.callback(clear_up)
        (parent / name).for_audience(OWNER).make_folder()  # Pictures and their names pass through it.
        return parent / name

    @property
    def _uses_s3(self) -> bool:
        return self.settings.configuration.storage.has_used("s3")

    def reaches(self, place: Location, is_a_file: bool = False) -> bool:
        """Whether tasks can read it. Asking may take a job, so the answer holds for all in it, or beside a file."""
        if self.is_on_this_machine:
            return True
        address = f"{place}/"
        if not (known := next((root for root in self._reached if address.startswith(root)), None)):
            if isinstance(place, Local):
                return False
            if cause := self._why_unreachable(place):
                log.warning("The nodes cannot read %s, so it is sent through this machine: %s", place, cause)
            self._reached[known := f"{place.parent}/" if is_a_file else address] = not cause
        return self._reached[known]

    def _why_unreachable(self, place: Location, write: bool = False) -> str | None:
        output = self.run(Work(ReachJob, PROBES, given={"address": str(place), "write": write}))
        return next((cause for _, cause in output), None)

    def stage(self, dataset: DataSet) -> DataSet:
        """Where tasks will read it. Call this before a cluster is started that would idle meanwhile."""
        if (key := str(dataset.folder)) not in self._staged:
            self._staged[key] = self._brought(dataset)
        return self._staged[key]

    def _brought(self, dataset: DataSet) -> DataSet:
        return self._resources.enter_context(dataset.on_this_machine())

    def pointers(self, dataset: DataSet) -> list[Any]:
        folder, manifest = self.stage(dataset).folder, dataset.manifest
        return [
            pointer(folder / name, entry) for name, entry in zip(manifest.shard_names, manifest.shards, strict=True)
        ]

    @cached_property
    def _folder(self) -> Path:
        """For the jobs' inputs and mrjob's own files."""
        return self._resources.enter_context(temporary_folder())

    # What tasks are told.

    def _input_lines(self, work: Work) -> Iterator[bytes]:
        inputs = self.pointers(work.inputs) if isinstance(work.inputs, DataSet) else work.inputs or repeat(None)
        return (self.wire.write(str(number), own) for number, own in zip(range(work.mappers), inputs, strict=False))

    def _given(self, work: Work) -> bytes:
        """The file of a job's `--given`."""
        storage = self.settings.configuration.for_tasks(self.is_on_this_machine)
        threads = {"threads": self._threads(work), "stages": self.stages, "useful_threads": work.needs.useful_threads}
        given = {**work.given, **threads, "model": work.model, "folder": work.folder, "gpu_bytes": work.needs.gpu_bytes}
        return b"\n".join([storage.encode(), self.wire.write("", given)])

    def _threads(self, work: Work) -> int | None:
        """For each stage. Tasks on this machine divide its cores. None means that a task uses its container's."""
        if self.settings.threads or self.is_cluster:
            return self.settings.threads
        return max(1, min(usable_cores() // self._tasks_at_once(work) // self.stages, work.needs.useful_threads))

    @property
    def _cores_a_task(self) -> int:
        """The least that it needs."""
        return (self.settings.threads or 1) * self.stages

    def _tasks_at_once(self, work: Work) -> int:
        return 1

    def _parsed(self, parts: Iterable[bytes]) -> Output:
        """mrjob's `cat_output` would put each long line together from pieces of 1 KB."""
        return [self.wire.read(line) for part in parts for line in part.splitlines()]
