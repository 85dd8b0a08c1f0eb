"""When each stage of a pipeline was computing. It is only reported: no result depends on it."""

from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

from cnn_mr.backends.backend import Backend, Mark
from cnn_mr.checkpoints.checkpoint import Span, SpanKind

TIMELINE_MICRO_BATCHES = 24
# Reading a GPU's mark waits for it, so the latest are left alone.
UNREAD_SPANS = 512


class Activity(NamedTuple):
    """Each stage's busy share of the time from the first stage's start to the end, and how the work began."""

    busy: list[float]
    timeline: list[Span]

    @classmethod
    def over(cls, mappers: Sequence["Activity"]) -> "Activity":
        """The mean of the shares, and the first one's timeline."""
        busy = [round(mean(shares), 4) for shares in zip(*(mapper.busy for mapper in mappers), strict=True)]
        return cls(busy, [Span(*span) for mapper in mappers[:1] for span in mapper.timeline])


class Stopwatch:
    def __init__(self, backend: Backend, stage: int) -> None:
        self._backend, self._stage, self._origin = backend, stage, backend.origin()
        self._unread: list[tuple[SpanKind, int, Mark, Mark]] = []
        self.timeline: list[Span] = []
        self.busy = self.end = 0.0

    def add(self, kind: SpanKind, micro_batch: int, start: Mark) -> None:
        """The work since `start`."""
        self._unread.append((kind, micro_batch, start, self._backend.mark()))
        if len(self._unread) == 2 * UNREAD_SPANS:
            self.read(UNREAD_SPANS)

    def read(self, count: int | None = None) -> None:
        for kind, micro_batch, *marks in self._unread[:count]:
            start, self.end = (self._backend.seconds(self._origin, mark) for mark in marks)
            self.busy += self.end - start
            if micro_batch < TIMELINE_MICRO_BATCHES:
                self.timeline.append(Span(self._stage, kind, micro_batch, start, self.end))
        del self._unread[:count]


def activity_of(stopwatches: Sequence[Stopwatch]) -> Activity:
    for stopwatch in stopwatches:
        stopwatch.read()
    spans = [span for stopwatch in stopwatches for span in stopwatch.timeline]
    began = min((span.start for span in spans), default=0)
    seconds = max(stopwatch.end for stopwatch in stopwatches) - began
    timeline = [span._replace(start=round(span.start - began, 6), end=round(span.end - began, 6)) for span in spans]
    return Activity([stopwatch.busy / (seconds or 1) for stopwatch in stopwatches], timeline)
