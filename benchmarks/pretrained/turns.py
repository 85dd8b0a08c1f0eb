"""Programs that take turns on the same cores, so that a noisy machine slows them all alike.

While one runs the others are stopped, and each has a clock that runs only in its own turns. A program prints a line
that begins with `time.monotonic()` and the samples it has done, first when it is warm and then as it goes on.
"""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import on_cores, peak_bytes

TURN_SECONDS = 0.5


class Contender:
    def __init__(self, command: Sequence[object], cores: int = 1, environment: Mapping[str, str] | None = None) -> None:
        self._command, self._cores, self._environment = list(map(str, command)), cores, dict(environment or {})
        self._turns: list[float] = []
        self.peak_bytes = 0

    @contextmanager
    def started(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory() as folder:
            self._log, environment = Path(folder, "log"), os.environ | self._environment | {"TMPDIR": folder}
            with on_cores(self._cores), self._log.open("w") as log:
                self._process = subprocess.Popen(self._command, stdout=log, env=environment, process_group=0)
            try:
                self._signal(signal.SIGSTOP)
                yield
            finally:
                self._signal(signal.SIGKILL)
                self._process.wait()

    @property
    def has_ended(self) -> bool:
        if self._process.poll():
            raise SystemExit(f"{' '.join(self._command)} failed.")
        return self._process.returncode == 0

    @property
    def seconds(self) -> float:
        return sum(self._turns[1::2]) - sum(self._turns[::2])

    def take_turn(self) -> None:
        self._turns.append(time.monotonic())
        self._signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(TURN_SECONDS)
        self._signal(signal.SIGSTOP)
        self._turns.append(time.monotonic())
        self.peak_bytes = max(self.peak_bytes, peak_bytes(self._process.pid))
        self.marks = [[float(word) for word in line.split()] for line in self._log.read_text().split("\n")[:-1]]

    def samples_a_second(self) -> float:
        own_clock = np.cumsum([0, *np.diff(self._turns) * (np.arange(len(self._turns) - 1) % 2 == 0)])
        (began, first), (ended, last) = self.marks[0], self.marks[-1]
        return float((last - first) / np.ptp(np.interp([began, ended], self._turns, own_clock)))

    def _signal(self, number: int) -> None:
        """Workers have sessions of their own, so a signal to the process group would miss them."""
        if self._process.poll() is None:
            leader = psutil.Process(self._process.pid)
            for process in (leader, *leader.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)


def race(contenders: Mapping[str, Contender], seconds: float, steps: int = 1) -> dict[str, float]:
    """Samples a second. Each warms up alone. Then all go on until each has had that many `seconds` and `steps`."""
    with _started(contenders):
        for contender in contenders.values():
            _in_turns([contender], lambda side: bool(side.marks))
        warm = {contender: contender.seconds for contender in contenders.values()}
        _in_turns(list(warm), lambda side: len(side.marks) > steps and side.seconds >= warm[side] + seconds)
        return {name: contender.samples_a_second() for name, contender in contenders.items()}


def warm_up(contender: Contender) -> None:
    with contender.started():
        _in_turns([contender], lambda side: bool(side.marks))


def run_to_their_ends(contenders: Mapping[str, Contender]) -> None:
    with _started(contenders):
        _in_turns(list(contenders.values()), lambda _: False)


@contextmanager
def _started(contenders: Mapping[str, Contender]) -> Iterator[None]:
    with ExitStack() as stack:
        for contender in contenders.values():
            stack.enter_context(contender.started())
        yield


def _in_turns(contenders: list[Contender], is_done: Callable[[Contender], bool]) -> None:
    while running := [contender for contender in contenders if not contender.has_ended]:
        for contender in running:
            contender.take_turn()
        if all(map(is_done, running)):
            return
