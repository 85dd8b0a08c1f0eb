"""`make gpu-check`: the GPU tests, NVIDIA's sanitizers, whole runs and the benchmarks, with the figures in a file."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchmarks.gpu import accuracy, tiles
from benchmarks.gpu.speed import AgainstPyTorch, Figures, from_photographs
from cnn_mr.backends import CudaBackend, Unavailable
from cnn_mr.mapreduce.machine import usable_cores

Part = Callable[[Path, Path], Figures]

TESTS = [sys.executable, "-m", "pytest", "-q", "tests/backends", "tests/runtime", "tests/graph", "tests/oracle", "-k"]
ON_THE_GPU = "on-gpu"
SANITIZED = f"{ON_THE_GPU} and (every_op or tiling or limits or mobile or stacked or optimisers or flips or dilated)"


def _command(*words: str) -> Part:
    def run(_data: Path, _folder: Path) -> Figures:
        with subprocess.Popen(words, start_new_session=True) as process:
            try:
                return {"passed": not process.wait()}
            finally:  # Past its time, the test workers must leave the GPU too.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    return run


def _sanitizer(tool: str) -> Part:
    if not (program := shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")):
        return lambda *_: {"skipped": "compute-sanitizer is not installed"}
    return _command(
        program, "--tool", tool, "--error-exitcode", "1", *TESTS, SANITIZED, "-n", str(min(8, usable_cores()))
    )


def _out_of_time(*_: object) -> None:
    raise TimeoutError("it ran past its share of the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the parts to run; `tiles` runs only if it is named")
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds mnist/ and flowers/")
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--out", type=Path, default=Path("build/gpu-check.json"))
    options = parser.parse_args()
    try:
        results: Figures = {"gpu": CudaBackend().describe(), "versions": CudaBackend().versions()}
    except Unavailable as error:
        sys.exit(f"error: {error}")

    # Each has a limit in seconds.
    pytorch = AgainstPyTorch(options.torch_python)
    parts: dict[str, tuple[Part, int]] = {
        "tests": (_command(*TESTS, ON_THE_GPU, "-n", str(min(16, usable_cores()))), 240),
        "memcheck": (_sanitizer("memcheck"), 120),
        "racecheck": (_sanitizer("racecheck"), 120),
        "doctor": (accuracy.doctor, 60),
        "mnist": (accuracy.mnist, 90),
        "flowers": (accuracy.flowers, 180),
        "lenet": (pytorch.lenet, 90),
        "pretrained": (pytorch.pretrained, 180),
        "photographs": (from_photographs, 120),
        "tiles": (tiles.compared, 600),
    }
    if unknown := set(options.only) - parts.keys():
        parser.error(f"there is no part called {min(unknown)}. The choices are: {', '.join(parts)}.")
    parts = {name: parts[name] for name in options.only or list(parts)[:-1]}
    signal.signal(signal.SIGALRM, _out_of_time)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for name, (part, seconds) in parts.items():
        started = time.monotonic()
        signal.alarm(seconds)
        try:
            with tempfile.TemporaryDirectory() as folder:
                results[name] = part(options.data, Path(folder))
        except Exception as error:  # Time on a GPU is scarce, so one failure does not cost the other figures.
            results[name] = {"passed": False, "error": repr(error)}
        signal.alarm(0)
        results[name]["seconds"] = round(time.monotonic() - started)
        print(f"{name}:", {key: value for key, value in results[name].items() if key != "details"}, flush=True)
        options.out.write_text(json.dumps(results, indent=1))
    if failed := [name for name in parts if not results[name].get("passed", True)]:
        sys.exit(f"error: these failed: {', '.join(failed)}. See {options.out}.")


if __name__ == "__main__":
    main()
