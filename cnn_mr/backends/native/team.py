"""The Python threads that carry a replay. They spend it inside one C call each, outside the interpreter's lock."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property

from cnn_mr.backends.backend import Replay
from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted

# Python sees Ctrl-C only between stretches.
STRETCH_SECONDS = 0.1

# One thread's part of some replays: (thread, times).
Work = Callable[[int, int], None]


class Team:
    """The caller is thread 0. The others end when the team is dropped."""

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def replay_of(self, work: Work) -> Replay:
        most = 8

        def replay(times: int) -> None:
            nonlocal most
            while times:
                stretch, started = min(times, most), time.perf_counter()
                self._run(work, stretch)
                times -= stretch
                most = max(1, int(stretch * STRETCH_SECONDS / (time.perf_counter() - started)))

        return replay

    def _run(self, work: Work, times: int) -> None:
        if self.threads == 1:
            work(0, times)
            return
        helpers, work = self._helpers, _pinned(work, self.threads)
        with uninterrupted():  # If one thread stayed away, the others would wait for it for ever.
            others = [helpers.submit(work, thread, times) for thread in range(1, self.threads)]
            work(0, times)
            for other in others:
                other.result()

    @cached_property
    def _helpers(self) -> ThreadPoolExecutor:
        """All start before any enters C, where nothing could tell it that another never did."""
        helpers, started = ThreadPoolExecutor(self.threads - 1), threading.Event()
        try:
            for _ in range(self.threads - 1):
                helpers.submit(started.wait)
        except RuntimeError as error:
            raise Error(f"cannot start {self.threads} threads ({error}).\nAsk for fewer with --threads.") from error
        finally:
            started.set()
        return helpers


def _pinned(work: Work, threads: int) -> Work:
    """A thread that stays on one core finds its part of the work in that core's cache.

    Only a team that has all the process's cores is pinned, since two smaller ones might choose the same.
    """
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(cores) != threads:
        return work

    def on_its_core(thread: int, times: int) -> None:
        with suppress(OSError):  # The others are waiting for this thread, wherever it runs.
            os.sched_setaffinity(0, [cores[thread]])
        work(thread, times)
        with suppress(OSError):
            os.sched_setaffinity(0, cores)

    return on_its_core
