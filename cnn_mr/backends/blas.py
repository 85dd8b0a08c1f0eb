"""How BLAS splits a product between threads can change its rounding, so NumPy code that computes weights gets one."""

import sys
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from cnn_mr.process_wide import WhileNeeded


@lru_cache(maxsize=1)
def _pools(imported_modules: int) -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, and only an import brings another."""
    return ThreadpoolController()


one_thread = WhileNeeded(lambda: _pools(len(sys.modules)).limit(limits=1, user_api="blas"))
