"""The keywords that say where a command's jobs run. None of them changes a result."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

from cnn_mr.commands import StrPath, runner_for
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.storage import Access, Location


class RunnerOptions(TypedDict, total=False):
    """`mrjob_args` are mrjob's own command-line options. `environment` is a packed Python environment for the nodes."""

    runner: str
    conf_path: StrPath | None
    mrjob_args: Sequence[str]
    workers: int | None
    threads: int | None
    environment: StrPath | None


DEFAULTS = RunnerOptions(runner="inline", conf_path=None, mrjob_args=(), workers=None, threads=None, environment=None)


class RunnerChoice:
    """The runner that was asked for, and the storage that its configuration gives access to."""

    def __init__(self, **options: Unpack[RunnerOptions]) -> None:
        self._options = DEFAULTS | options
        self.name = self._options["runner"]
        self._configuration = Configuration(self._options["conf_path"], self._options["mrjob_args"])

    @property
    def storage(self) -> Access:
        return self._configuration.storage

    def locate(self, address: StrPath) -> Location:
        return self.storage.locate(address)

    def inline(self) -> "RunnerChoice":
        """With the same storage."""
        return RunnerChoice(conf_path=self._options["conf_path"])

    def runner(self, out: Location | None = None) -> Runner:
        """`out` is the run or data set that the jobs are for, which the caller keeps claimed while they run."""
        workers, threads, environment = self._options["workers"], self._options["threads"], self._options["environment"]
        return runner_for(self.name, self._configuration, workers, threads, environment, out)
