"""The Python threads that carry a replay. They spend it inside C calls, outside the interpreter's lock.

Threads meet after every kernel, so one that shares its core with other work would hold up all the others. Their number
cannot change the bits, so a team goes on without as many as are crowded out, and tries them again now and then.
"""

import ctypes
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

_LIBC = ctypes.CDLL(None)

# Python sees Ctrl-C only between stretches.
STRETCH_SECONDS = 0.1
# Before one more thread is tried. A try that fails costs a few turns of the scheduler, each of a few milliseconds.
SHORTEST_PAUSE, LONGEST_PAUSE, HALF_LIFE = 0.008, 0.5, 0.025
# Of a core that still counts as busy. Another process on it would take half.
IDLE_SHARE = 0.25


class Stretch(ctypes.Structure):
    """The calls from `first` to `last`, or as many as `threads` do in `seconds`. library.cpp fills in the rest."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("first", "last", "threads")),
        ("seconds", ctypes.c_double),
        *((name, ctypes.c_int64) for name in ("began", "reached", "crowded_out")),
    )


# One thread's part of a stretch.
Work = Callable[[Stretch, int], None]


class Crowding:
    """How many threads teams should leave out. After a pause they come back, one by one."""

    def __init__(self) -> None:
        self._absent, self._pause = 0, 0.0
        # The time spent in replays since a thread was last crowded out.
        self._since = 0.0

    def allowed(self, threads: int) -> tuple[int, float]:
        """How many of these may work, and for how many seconds."""
        if (left := self._pause - self._since) > 0:
            return max(1, threads - self._absent), min(left, STRETCH_SECONDS)
        absent = min(self._absent, threads - 1) - 1 - int(-left / SHORTEST_PAUSE)
        return (threads - absent, SHORTEST_PAUSE) if absent > 0 else (threads, STRETCH_SECONDS)

    def note(self, threads: int, stretch: Stretch, seconds: float, computed: float) -> None:
        """The pause doubles with each try that fails, and halves for every while that the try has lasted.

        It stands still while the process has `computed` on the other cores too, as it does to decode the next block.
        And none begins if the process kept every core busy, since a thread that stays away misses a whole kernel.
        """
        was_busy = computed > (threads - IDLE_SHARE * stretch.crowded_out) * seconds
        if absent := threads - stretch.threads:
            seconds -= max(0, computed - stretch.threads * seconds) / absent
        self._since = max(0, self._since + seconds)
        if stretch.crowded_out and not was_busy:
            pause = 2 * self._pause * 0.5 ** (max(0, self._since - self._pause) / HALF_LIFE)
            self._absent = threads - max(1, stretch.threads - stretch.crowded_out)
            self._pause, self._since = min(max(pause, SHORTEST_PAUSE), LONGEST_PAUSE), 0


# A team lasts for one task, which may be too short to learn this anew. Teams that race here only try early or late.
_crowding = Crowding()


class Team:
    """The caller is thread 0. The others end when the team is dropped."""

    def __init__(self, threads: int) -> None:
        self.threads, self._helper_ids = threads, list[int]()

    def replay_of(self, work: Work, calls: int) -> Replay:
        def replay(times: int) -> None:
            done = 0
            while done < times * calls:
                done = self._run(work, Stretch(done, times * calls, 1, STRETCH_SECONDS))

        return replay

    def _run(self, work: Work, stretch: Stretch) -> int:
        """Returns the call that it has reached."""
        if self.threads == 1:
            work(stretch, 0)
            return int(stretch.reached)
        helpers, started, computed = self._helpers, time.perf_counter(), time.process_time()
        stretch.threads, stretch.seconds = _crowding.allowed(self.threads)
        if stretch.threads > 1:
            self._keep_helpers_apart()
        with uninterrupted():  # If one thread stayed away, the others would wait for it for ever.
            others = [helpers.submit(work, stretch, thread) for thread in range(1, stretch.threads)]
            work(stretch, 0)
            for other in others:
                other.result()
        _crowding.note(self.threads, stretch, time.perf_counter() - started, time.process_time() - computed)
        return int(stretch.reached)

    def _keep_helpers_apart(self) -> None:
        """From the caller's core. After a busy moment, Linux would wake them there without looking for an idle one."""
        with suppress(AttributeError, OSError):  # Other systems have no affinities, and there may be no other core.
            others = os.sched_getaffinity(0) - {_LIBC.sched_getcpu()}
            for helper in self._helper_ids:
                os.sched_setaffinity(helper, others)

    @cached_property
    def _helpers(self) -> ThreadPoolExecutor:
        """All start before any enters C, where nothing could tell it that another never did."""
        ids, started = self._helper_ids, threading.Event()
        helpers = ThreadPoolExecutor(self.threads - 1, initializer=lambda: ids.append(threading.get_native_id()))
        try:
            for _ in range(self.threads - 1):
                helpers.submit(started.wait)
        except RuntimeError as error:
            raise Error(f"cannot start {self.threads} threads ({error}).\nAsk for fewer with --threads.") from error
        finally:
            started.set()
        return helpers
