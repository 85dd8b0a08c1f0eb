"""Takes each task's result as soon as it is there. No engine tells its client of one before the whole job has ended."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import REPORTS, Output
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import Work
from cnn_mr.progress import Progress

# Is told a task's number, and its report.
Take = Callable[[int, Output], None]


def run_reporting(runner: Runner, work: Work[Any, Any, Output], take: Take[Output]) -> list[Output]:
    """`take` gets one report from each mapper, however often it has run. If `take` raises, the job is cancelled."""
    assert work.folder
    folder, taken = work.folder / REPORTS, set[int]()

    def look() -> None:
        names = sorted(name for name in folder.look().names if name[0].isdecimal())
        for name in names:
            if (number := int(name.partition("-")[0])) not in taken:
                taken.add(number)
                take(number, runner.wire_for(work).read((folder / name).read())[1])
        folder.remove(names)

    output = runner.run(replace(work, meanwhile=look))
    look()
    if len(taken) != work.mappers:
        raise Error(f"a job of {work.mappers} tasks ended well, but only {len(taken)} of them reported.")
    return output


def run_metered(runner: Runner, work: Work[Any, Any, Output], total: int, progress: Progress) -> list[Output]:
    """For a job whose mappers tell of their `progress` through `total` samples. A repeated task's count once."""
    done: dict[int, int] = {}

    def look() -> None:
        with suppress(Error):
            names = [name for name in folder.look().names if name[0].isdecimal()]
            for mapper, samples in (map(int, name.split("-")) for name in names):
                done[mapper] = max(samples, done.get(mapper, 0))
            folder.remove(names)
        progress(sum(done.values()), total)

    progress(0, total)
    with runner.depot.folder("progress") as folder:
        needs = work.needs._replace(mapper_uses_storage=True)
        output = runner.run(replace(work, progress=folder, needs=needs, meanwhile=look))
    progress(total, total)
    return output


def in_order(take: Take[Output]) -> Take[Output]:
    """A report that comes early waits for those before it."""
    early, done = dict[int, Output](), 0

    def take_in_turn(number: int, report: Output) -> None:
        nonlocal done
        early[number] = report
        while done in early:
            done += 1
            take(done - 1, early.pop(done - 1))

    return take_in_turn
