"""Runs every task in the driver's own process."""

from collections.abc import Callable, Iterable

from mrjob.inline import InlineMRJobRunner

from cnn_mr.errors import Error
from cnn_mr.mapreduce import failure
from cnn_mr.mapreduce.runners.simulated import Simulated, SimulatingRunner
from cnn_mr.mapreduce.work import Output, Work


class _Runner(Simulated, InlineMRJobRunner):
    def _run_multiple(self, funcs: Iterable[Callable[[], None]], num_processes: int | None = None) -> None:
        for func in funcs:
            func()
            self._task_has_ended()


class InlineRunner(SimulatingRunner):
    alias = "inline"

    def run(self, work: Work) -> Output:
        with self._simulated(work) as keywords, _Runner(work, **keywords) as runner:
            try:
                runner.run()
            except MemoryError as error:
                raise Error(failure.describe(error)) from error
            return self._output_of(runner)
