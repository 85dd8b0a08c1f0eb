"""How BLAS splits a product between threads can change its rounding, so NumPy code that computes weights gets one."""

import sys
import threading
from contextlib import ExitStack
from functools import lru_cache

from threadpoolctl import ThreadpoolController

_lock, _limit, _inside = threading.Lock(), ExitStack(), list["OneThread"]()


@lru_cache(maxsize=1)
def _pools(imported_modules: int) -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, and only an import brings another."""
    return ThreadpoolController()


class OneThread:
    """A context that can be entered again. The limit is the whole process's, so it holds until all have left."""

    def __init__(self) -> None:
        self._pools = _pools(len(sys.modules))

    def __enter__(self) -> None:
        with _lock:
            if not _inside:
                _limit.enter_context(self._pools.limit(limits=1, user_api="blas"))
            _inside.append(self)

    def __exit__(self, *_: object) -> None:
        with _lock:
            _inside.remove(self)
            if not _inside:
                _limit.close()
