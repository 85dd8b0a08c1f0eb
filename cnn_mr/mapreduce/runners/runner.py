"""What all runners do: give a job its inputs and a place for its files, and read its output."""

import hashlib
import logging
import platform
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from cnn_mr.backends import release_memory
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error, os_errors
from cnn_mr.mapreduce import access, failure
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.depot import Depot
from cnn_mr.mapreduce.jobs.base import Context, Output
from cnn_mr.mapreduce.jobs.reach import why_unreachable
from cnn_mr.mapreduce.machine import Node, usable_cores
from cnn_mr.mapreduce.shuffle import Key
from cnn_mr.mapreduce.wire import Wire
from cnn_mr.mapreduce.work import AnyWork, Needs, Work
from cnn_mr.storage import Local, Location
from cnn_mr.storage.audience import OWNER
from cnn_mr.storage.temporary import remove_abandoned_folders, temporary_folder

log = logging.getLogger(__name__)

MAX_PARALLEL = 1024
# A command that runs jobs before it has claimed its output settles this once it has. The result may be a local folder
# on the output's disk, for the depot.
PendingClaim = Future[Path | None]


@dataclass(frozen=True)
class Settings:
    """How jobs are executed. None of it changes the weights.

    `out` is what the jobs are for, such as a run, so that its next driver can clear up after a killed one.
    Without a `claim`, the command holds `out` for as long as the runner lives.
    """

    configuration: Configuration
    workers: int | None = None
    threads: int | None = None
    environment: Path | None = None
    out: Location | None = None
    claim: PendingClaim | None = None

    def __post_init__(self) -> None:
        if self.environment:
            with os_errors(f"read {self.environment}"):
                self.environment.open("rb").close()


class Capacity(NamedTuple):
    """How many mappers can run at once, and the most MB that one can have. None means that it is not known."""

    slots: int | None = None
    task_mb: int | None = None


class Runner(ABC):
    """Lives for a whole run, as a context manager, and runs one job at a time. It starts nothing before the first.

    All that it is told is in its `Settings`, or in a `Work`.
    """

    alias: ClassVar[str]
    # Whether an engine schedules its tasks, which may land on several machines.
    is_cluster: ClassVar = False
    uses_workers: ClassVar = False

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._options = settings.configuration.options(self.alias)
        self._resources = ExitStack()
        self._staged: dict[tuple[Location, int], DataSet] = {}
        self._reached: dict[str, bool] = {}
        # As the last probe has found them.
        self._nodes: list[Node] = []
        for flag, alias in (("--cluster-id", "emr"), ("--spark-master", "spark")):
            if alias != self.alias and any(word.startswith(flag) for word in settings.configuration.arguments):
                raise Error(f"{flag} needs -r {alias}.")
        if settings.workers and settings.workers > 1 and not self.uses_workers:
            log.warning("The %s runner makes no use of --workers; -r local does.", self.alias)

    @property
    def settings(self) -> Settings:
        return self._settings

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"a runner is frozen, so its {name} cannot be set")
        super().__setattr__(name, value)

    def __enter__(self) -> Self:
        remove_abandoned_folders()
        return self

    def __exit__(self, *exception: Any) -> None:
        release_memory()
        self._resources.__exit__(*exception)

    def run(self, work: Work[Any, Any, Output]) -> list[Output]:
        """Map, reduce if the job has a reducer, and return the outputs in the order of their inputs or their keys."""
        wire = self.wire_for(work)
        pairs = [wire.read(line) for part in self._execute(work) for line in part.splitlines()]
        if message := dict(pairs).get(failure.KEY):
            raise Error(message)
        by_key = {Key.parse(key): output for key, output in pairs}
        if len(by_key) != len(pairs) or not (work.reduces or len(pairs) == work.mappers):
            raise Error("the job's output lacks or repeats a task's result, so it was not used.")
        outputs = [by_key[key] for key in sorted(by_key)]
        if work.probes:
            self._nodes = outputs
        return outputs

    @abstractmethod
    def _execute(self, work: AnyWork) -> list[bytes]:
        """What the last tasks have written, in any order."""

    def wire_for(self, work: AnyWork) -> Wire:
        return work.job.wire_for(partial(access.locate, self.settings.configuration.storage))

    def rehearse(self, dataset: DataSet, stages: int) -> dict[str, Any]:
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
        staging = claim.result() if (claim := self.settings.claim) and claim.done() else None
        (folder := (staging or self._folder) / "depot").mkdir()
        return Local(folder)

    def _own_folder(self, parent: Location, prefix: str = "") -> Location:
        """This driver's, in shared storage, and closed to other users.

        It is removed at the end. If the output has been claimed, so are those that its killed drivers have left.
        """
        out, claim = self.settings.out, self.settings.claim
        owner = f"{platform.node()} {out.absolute()}" if isinstance(out, Local) else str(out or uuid.uuid4())
        prefix += hashlib.sha256(owner.encode()).hexdigest()[:16]
        name = f"{prefix}-{uuid.uuid4().hex[:8]}"
        # Listed now: by the end, the run may have a new driver.
        earlier = [entry for entry in parent.look().names if entry.startswith(prefix)] if out else []

        def clear_up() -> None:
            try:
                parent.remove([name] if claim and not claim.done() else [name, *earlier])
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
            if cause := why_unreachable(self, place):
                log.warning("The nodes cannot read %s, so it is sent through this machine: %s", place, cause)
            self._reached[known := f"{place.parent}/" if is_a_file else address] = not cause
        return self._reached[known]

    def stage(self, dataset: DataSet) -> DataSet:
        """Where tasks will read it. Call this before a cluster is started that would idle meanwhile."""
        if (key := (dataset.folder, len(dataset.manifest.shards))) not in self._staged:
            self._staged[key] = self._brought(dataset)
        return self._staged[key]

    def _brought(self, dataset: DataSet) -> DataSet:
        return self._resources.enter_context(dataset.on_this_machine())

    @cached_property
    def _folder(self) -> Path:
        """For the jobs' inputs and mrjob's own files."""
        return self._resources.enter_context(temporary_folder())

    # What tasks are told.

    def _input_lines(self, work: AnyWork) -> Iterator[bytes]:
        wire = self.wire_for(work)
        return (wire.write(str(number), value) for number, value in zip(range(work.mappers), work.inputs, strict=False))

    def _given(self, work: AnyWork) -> bytes:
        """The file of a job's `--given`."""
        storage, needs = self.settings.configuration.for_tasks(self.is_on_this_machine), work.needs
        context = Context(
            work.models,
            work.folder,
            work.progress,
            self._threads(work),
            needs.useful_threads,
            needs.stages,
            needs.gpu_bytes,
        )
        return b"\n".join([storage.encode(), self.wire_for(work).write("", (context, work.given))])

    def _threads(self, work: AnyWork) -> int | None:
        """For each stage. Tasks on this machine divide its cores. None means that a task uses its container's."""
        if self.settings.threads or self.is_cluster:
            return self.settings.threads
        return max(1, min(usable_cores() // self._tasks_at_once(work) // work.needs.stages, work.needs.useful_threads))

    def _cores_for(self, stages: int) -> int:
        """The least that a task needs."""
        return (self.settings.threads or 1) * stages

    def _tasks_at_once(self, work: AnyWork) -> int:
        return 1
