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
    handlers = {number: signal.getsignal(number) or signal.SIG_DFL for number in STOP_SIGNALS}

    def hold() -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, _: arrived.append(number))

    def release() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        while arrived:  # One may be ignored, as SIGHUP is under nohup, and must not hide the next.
            signal.raise_signal(arrived.pop(0))

    def let_through() -> None:
        if arrived:
            try:
                release()
            finally:
                hold()

    hold()
    try:
        yield let_through
    finally:
        release()
