"""Each kernel as its formula, in a function named after its call. The other back ends are tested against these."""

import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module


@cache
def kernel_called(name: str) -> Callable[..., None]:
    modules = (vars(import_module(f"{__name__}.{module.name}")) for module in pkgutil.iter_modules(__path__))
    kernels: list[Callable[..., None]] = [module[name] for module in modules if name in module]
    assert len(kernels) == 1, f"there must be one NumPy kernel called {name}"
    return kernels[0]
