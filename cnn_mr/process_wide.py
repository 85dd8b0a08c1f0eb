"""Settings that belong to the whole process, although several of the caller's threads may want them at once."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class WhileNeeded(AbstractContextManager[None]):
    """The first to come enters the context that `setting` makes, and the last to go leaves it."""

    def __init__(self, setting: Callable[[], AbstractContextManager[object]]) -> None:
        # A generator that is collected may leave while its thread is entering.
        self._setting, self._held, self._lock, self._inside = setting, ExitStack(), threading.RLock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._held.enter_context(self._setting())
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._held.close()
