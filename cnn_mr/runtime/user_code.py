"""Users' own layers and losses. A module runs only if its file was named: a checkpoint never brings or finds code."""

import hashlib
import importlib.util
import logging
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from os import PathLike
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.descriptions import UserClass
from cnn_mr.errors import Error, os_errors

log = logging.getLogger(__name__)

MAX_BYTES = 2**20
# A pipeline's stages run users' code one at a time, since it need not be safe for threads.
_LOCK = threading.RLock()
# Each module's name and its text, which travels with the jobs.
Sources = Mapping[str, str]
NO_CODE: Sources = MappingProxyType({})


def read_modules(paths: str | PathLike[str] | Iterable[str | PathLike[str]]) -> dict[str, str]:
    sources = {}
    for path in map(Path, [paths] if isinstance(paths, str | PathLike) else paths):
        with os_errors(f"read {path}"), path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise Error(f"{path} is too large for a module (the limit is 1 MiB).")
        if path.stem in sources:
            raise Error(f"{path} is the second module called {path.stem}.")
        try:
            sources[path.stem] = importlib.util.decode_source(content)
        except (SyntaxError, UnicodeError) as error:
            raise Error(f"{path} is not UTF-8 text.") from error
    return sources


def digests(sources: Sources) -> dict[str, str]:
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in sources.items()}


def needed(given: Sources, modules: Sequence[str], origin: object, known: Mapping[str, str]) -> dict[str, str]:
    """Those of `given` that `origin` names. `known` are the digests that it was trained with."""
    if name := next((module for module in modules if module not in given), None):
        raise Error(
            f"{origin} needs the Python module {name}.\nIf you trust it, name its file, as in --code {name}.py."
        )
    sources = {name: given[name] for name in modules}
    for name, digest in digests(sources).items():
        if known.get(name, digest) != digest:
            log.warning("%s.py has changed since %s was trained with it.", name, origin)
    return sources


class UserObject:
    """An instance of a user's class. Whatever goes wrong in it becomes a short error with the line."""

    def __init__(self, named: UserClass, sources: Sources) -> None:
        self._made_from = named, sources
        self.name, self._file = named.name, f"{named.module}.py"
        with self._blamed():
            module, attribute = _module(named.module, sources[named.module]), named.name.partition(".")[2]
            if not hasattr(module, attribute):
                raise Error(f"{self._file} has no class called {attribute}.")
            self._instance = getattr(module, attribute)(**named.options)

    def again(self) -> "UserObject":
        return UserObject(*self._made_from)

    def has(self, method: str) -> bool:
        return hasattr(self._instance, method)

    def call(self, method: str, *arguments: Any) -> Any:
        if not self.has(method):
            raise Error(f"{self.name} has no method called {method}.")
        with self._blamed(), np.errstate(all="ignore"):  # The driver reports overflow.
            return getattr(self._instance, method)(*arguments)

    def arrays(self, method: str, arguments: Sequence[Any], **shapes: tuple[int, ...]) -> list[NDArray[Any]]:
        """Call it for one array of each of these shapes. Sides of 1 at the end may be left out."""
        result = self.call(method, *arguments)
        results = [result] if len(shapes) == 1 else result
        if not isinstance(results, tuple | list) or len(results) != len(shapes):
            raise Error(f"{self.name}.{method} should return {' and '.join(shapes)}.")
        arrays = []
        for given, (what, shape) in zip(results, shapes.items(), strict=True):
            array = self.numbers(method, given)
            if (array.shape + (1,) * len(shape))[: max(len(shape), array.ndim)] != shape:
                raise Error(f"{self.name}.{method} returned {what} of shape {array.shape}, not {shape}.")
            arrays.append(array.reshape(shape))
        return arrays

    def numbers(self, method: str, result: object) -> NDArray[Any]:
        if not isinstance(result, np.ndarray) or result.dtype.kind not in "buif":
            raise Error(f"{self.name}.{method} returned {type(result).__name__}, not an array of numbers.")
        return result

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            with _LOCK:
                yield
        except (Error, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self._file
            ]
            place = f"{self._file}, line {lines[-1]}" if lines else self.name
            raise Error(f"{place}: {type(error).__name__}: {error}") from error


@cache
def _module(name: str, text: str) -> ModuleType:
    # Under its own name it could hide a package. It must be listed, because dataclasses look their module up.
    module = ModuleType(f"_cnn_mr_{name}_{digests({name: text})[name][:12]}")
    sys.modules[module.__name__] = module
    vars(module)["print"] = lambda *values, **options: print(*values, **{"file": sys.stderr} | options)
    exec(compile(text, f"{name}.py", "exec"), vars(module))
    return module
