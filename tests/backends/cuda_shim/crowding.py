"""The shim as a GPU that several processes use, and that has memory for only one of them."""

import fcntl
import os
import subprocess
import time
from pathlib import Path

from tests.backends.cuda_shim import Cupy

ROOT = Path(__file__).parents[3]
# How long a process may take to end after its task has.
EXIT_SECONDS = 15


class SmallGpu(Cupy):
    """A process fills it by allocating, and empties it by freeing its pool, or if a context fills it only by ending."""

    def __init__(self, folder, context_fills_it):
        super().__init__(free=0, total=2**30, host=os.stat(folder).st_ino)
        self._folder, self._context_fills_it = Path(folder), context_fills_it
        self._memory = (self._folder / "memory").open("a")

    def empty(self, size, dtype):
        deadline = time.monotonic() + EXIT_SECONDS * self._context_fills_it
        while True:
            try:
                fcntl.flock(self._memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    (self._folder / "overflowed").touch()  # Another attempt at the task might hide the error.
                    raise MemoryError("the GPU is full") from None
                time.sleep(0.05)
        (self._folder / f"process-{os.getpid()}").touch()
        return super().empty(size, dtype)

    def free_all_blocks(self):
        if not self._context_fills_it:
            fcntl.flock(self._memory, fcntl.LOCK_UN)


def environment_with_a_small_gpu(folder, context_fills_it=False):
    """Variables with which a new process finds a driver, and imports the shim as CuPy."""
    folder.mkdir()
    subprocess.run(["c++", "-shared", "-x", "c++", os.devnull, "-o", folder / "libcuda.so.1"], check=True)
    (folder / "cupy.py").write_text(
        f"import sys\nsys.path.append({str(ROOT)!r})\nfrom {__name__} import SmallGpu\n"
        f"sys.modules['cupy'] = SmallGpu({str(folder)!r}, {context_fills_it})\n"
    )
    return {
        name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH")
    }
