"""Holds back Ctrl-C for the few steps that must not be left half done.

Importing a large library is one: interrupted, it may report an error of its own, or print a traceback and go on.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def uninterrupted() -> Iterator[Callable[[], None]]:
    """Gives a function that lets through what has arrived, for the moments at which that is safe."""
    if threading.current_thread() is not threading.main_thread():  # Python handles signals only there.
        yield lambda: None
        return
    arrived: list[int] = []
    handlers = {number: signal.signal(number, lambda number, _: arrived.append(number)) for number in STOP_SIGNALS}

    def let_through() -> None:
        if arrived and callable(handler := handlers[signal.Signals(arrived[0])]):
            handler(arrived.pop(0), None)

    try:
        yield let_through
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if arrived:
            signal.raise_signal(arrived[0])
