"""Compiles the kernels with NVRTC, through CuPy, which also keeps the results on disk for other processes."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from cnn_mr.backends.cuda.launch import MAX_OPERANDS, THREADS, Launch

KERNELS = Path(__file__).parent / "kernels"
OPTIONS = ("--std=c++17", f"-DMAX_THREADS={THREADS}", f"-DMAX_OPERANDS={MAX_OPERANDS}")
# The other headers build on these, in this order.
FIRST_HEADERS = "block.cuh", "instructions.cuh", "operands.cuh", "expressions.cuh", "multipliers.cuh"
KERNELS_IN_A_MODULE = 12


@cache
def headers() -> str:
    """As one text. CuPy's cache is keyed by the text, and would miss a change in an included file."""
    names = dict.fromkeys([*FIRST_HEADERS, *sorted(path.name for path in KERNELS.glob("*.cuh"))])
    return "\n".join((KERNELS / name).read_text("utf-8") for name in names)


@cache
def ordinary_kernels() -> str:
    return "\n".join(path.read_text("utf-8") for path in (KERNELS / "block.cuh", *sorted(KERNELS.glob("*.cu"))))


def modules_of(launches: Sequence[Launch]) -> list[dict[str, Launch]]:
    """The specialised kernels, dealt out so that the slow ones spread over the threads, and alike in every process."""
    kernels = sorted({launch.kernel: launch for launch in launches if launch.definition}.items())
    count = -(-len(kernels) // KERNELS_IN_A_MODULE)
    return [dict(kernels[number::count]) for number in range(count)]


def source_of(module: dict[str, Launch]) -> str:
    return "\n".join([headers(), *(launch.definition for launch in module.values())])


class Kernels:
    """Those of one device, which `select` makes the calling thread's."""

    def __init__(self, cupy: Any, select: Callable[[], object]) -> None:
        self._cupy, self._select = cupy, select
        self._ordinary, self._found = self._module(ordinary_kernels()), dict[str, Any]()

    def of(self, launches: Sequence[Launch], threads: int) -> dict[str, Any]:
        """By their names."""
        missing = {launch.kernel for launch in launches} - self._found.keys()
        modules = [module for module in modules_of(launches) if not missing.isdisjoint(module)] if missing else []
        with ThreadPoolExecutor(threads) as pool:
            for module, built in zip(modules, pool.map(self._module, map(source_of, modules)), strict=True):
                for name in missing.intersection(module):
                    self._found[name] = built.get_function(name)
                    if module[name].shared_bytes:
                        self._found[name].max_dynamic_shared_size_bytes = module[name].shared_bytes
        for name in missing - self._found.keys():
            self._found[name] = self._ordinary.get_function(name)
        return self._found

    def _module(self, source: str) -> Any:
        self._select()
        module = self._cupy.RawModule(code=source, options=OPTIONS)
        module.compile()
        return module
