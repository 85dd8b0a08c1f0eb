"""Tells a task whose process has been stopped from one that is merely long, which no time limit could."""

from collections.abc import Callable
from contextlib import suppress

import psutil

LOOK_SECONDS = 0.5
# Looks are counted, not seconds, because the driver may have been suspended together with its tasks.
LOOKS = 10


class Stalled(Exception):
    """The process was stopped, by a signal or a debugger, and has now been killed."""


def wait_unless_stopped(process: int, has_ended: Callable[[float], bool]) -> None:
    """Wait for a task in `process` or below it. `has_ended` itself waits, for up to the given seconds."""
    looks, before = 0, None
    while not has_ended(LOOK_SECONDS):
        stopped = _stopped(process)
        # A limiter or a tracer stops a process over and over, but lets it compute in between.
        looks, before = looks + 1 if stopped and stopped == before else 0, stopped
        if looks == LOOKS:
            for member in _family(process):
                with suppress(psutil.Error):
                    member.kill()
            raise Stalled(f"process {next(iter(stopped))} has been stopped for {LOOKS * LOOK_SECONDS:g} seconds")


def _stopped(process: int) -> dict[int, object]:
    """The processor time that each stopped one has had."""
    found: dict[int, object] = {}
    for member in _family(process):
        with suppress(psutil.Error):
            if member.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                found[member.pid] = member.cpu_times()
    return found


def _family(process: int) -> list[psutil.Process]:
    try:
        head = psutil.Process(process)
        return [head, *head.children(recursive=True)]
    except psutil.Error:
        return []
