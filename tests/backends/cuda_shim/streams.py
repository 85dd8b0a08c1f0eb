"""Streams that are as lazy as CUDA allows: nothing runs until something waits for it. So a missing wait shows."""

import threading
import time
from collections import namedtuple
from types import SimpleNamespace

# The shim runs one kernel at a time, whichever stage's thread waits for it.
TURN = threading.RLock()


Node = namedtuple("Node", "work stream follows")


class Event:
    def synchronize(self):
        self._stream.run_until(self._position)

    @property
    def done(self):
        return self._stream._done >= self._position


class Stream:
    def __init__(self, cupy, non_blocking):
        assert non_blocking
        self._cupy, self._queue, self._done = cupy, [], 0
        self._follows = None  # In a capture, the nodes that its next one depends on, however indirectly.

    def __enter__(self):
        self._cupy.current.append(self)

    def __exit__(self, *_):
        self._cupy.current.pop()

    def enqueue(self, work):
        if self._follows is None:
            self._cupy.forbid_in_capture("using a stream that has not joined")
            self._queue.append(work)
        else:
            self._cupy.nodes.append(Node(work, self, self._follows))
            self._follows = self._follows | {len(self._cupy.nodes) - 1}

    def run_until(self, position):
        self._cupy.forbid_in_capture("waiting")
        with TURN:
            while self._done < position:
                work, self._queue[self._done] = self._queue[self._done], None
                self._done += 1
                work()

    @property
    def is_busy(self):
        return self._done < len(self._queue)

    def synchronize(self):
        self.run_until(len(self._queue))

    def record(self, timed=None):
        event = timed or Event()
        event.follows = self._follows
        if timed:
            self.enqueue(lambda: setattr(event, "time", time.perf_counter()))
        event._stream, event._position = self, len(self._queue)
        return event

    def wait_event(self, event):
        if event.follows is None:
            assert self._follows is None, "a capture waits for work outside it"
            self.enqueue(event.synchronize)
        else:
            self._follows = (self._follows or frozenset()) | event.follows

    def begin_capture(self):
        self._follows, self._cupy.nodes, self._cupy.capturing = frozenset(), [], True

    def end_capture(self):
        nodes, self._cupy.nodes, self._cupy.capturing = self._cupy.nodes, [], False
        assert len(self._follows) == len(nodes), "a branch of the capture was not joined"
        for stream in (self, *(node.stream for node in nodes)):
            stream._follows = None
        # Branches run as late as they may, or if reversed as early.
        captured, done = [], set()
        while len(done) < len(nodes):
            ready = [number for number, node in enumerate(nodes) if number not in done and node.follows <= done]
            self._cupy.counts["choices of branch"] += len(ready) > 1
            chosen = max(ready, key=lambda number: ((nodes[number].stream is self) != self._cupy.reverse, number))
            captured.append(nodes[chosen].work)
            done.add(chosen)

        def launch(stream):
            self._cupy.counts["graph launches"] += 1
            for work in captured:
                stream.enqueue(work)

        return SimpleNamespace(launch=launch)
