"""How far a long pass over samples has come, and how long it will still take."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

log = logging.getLogger(__name__)

FIRST_NOTE_SECONDS, SECONDS_BETWEEN_NOTES = 2, 10

# Is told how many are done, and out of how many.
Progress = Callable[[int, int], None]


class Meter:
    """A `Progress` that leaves a note now and then. Between those, a terminal's bar shows what it logs as DEBUG."""

    def __init__(self, verb: str, noun: str = "pictures") -> None:
        self._verb, self._noun, self._started = verb, noun, time.monotonic()
        self._due, self._logged = FIRST_NOTE_SECONDS, -1.0
        # When the first samples were done, and how many. Starting up took much of that time.
        self._first = 0.0, 0

    def of(self, noun: str) -> "Meter":
        """One that counts something else."""
        return Meter(self._verb, noun)

    def __call__(self, done: int, total: int) -> None:
        seconds, level = time.monotonic() - self._started, logging.DEBUG
        if not self._first[1]:
            self._first = seconds, done
        since, before = self._first if done > self._first[1] else (0, 0)
        if 0 < done < total and seconds >= (self._due if before else max(self._due, SECONDS_BETWEEN_NOTES)):
            self._due, level = round(seconds) + SECONDS_BETWEEN_NOTES, logging.INFO
        elif done < total and seconds - self._logged < 0.1:
            return
        self._logged, counts = seconds, f"{done:,} of {total:,} {self._noun}"
        left = (
            f", {timedelta(seconds=round((seconds - since) * (total - done) / (done - before)))} left" if done else ""
        )
        log.log(level, "%s %s%s.", self._verb, counts, left, extra={"done": done, "total": total})
