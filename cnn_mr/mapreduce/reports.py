"""Takes each task's result as soon as it is there. No engine tells its client of one before the whole job has ended."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import REPORTS
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import Output, Work

# Is told a task's number, and its report.
Take = Callable[[int, Any], None]


def run_reporting(runner: Runner, work: Work, take: Take) -> Output:
    """`take` gets one report from each mapper, however often it has run. If `take` raises, the job is cancelled."""
    assert work.folder
    folder, taken = work.folder / REPORTS, set[int]()

    def look() -> None:
        names = sorted(name for name in folder.look().names if name[0].isdecimal())
        for name in names:
            if (number := int(name.partition("-")[0])) not in taken:
                taken.add(number)
                take(number, runner.wire.read((folder / name).read())[1])
        folder.remove(names)

    output = runner.run(replace(work, meanwhile=look))
    look()
    if len(taken) != work.mappers:
        raise Error(f"a job of {work.mappers} tasks ended well, but only {len(taken)} of them reported.")
    return output


def in_order(take: Take) -> Take:
    """A report that comes early waits for those before it."""
    early, done = dict[int, Any](), 0

    def take_in_turn(number: int, report: Any) -> None:
        nonlocal done
        early[number] = report
        while done in early:
            done += 1
            take(done - 1, early.pop(done - 1))

    return take_in_turn
