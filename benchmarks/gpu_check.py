"""`make gpu-check`: the GPU tests, NVIDIA's sanitizers, MNIST and the benchmark, with the figures written to a file."""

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

from benchmarks import gpu
from benchmarks.gpu import Figures
from cnn_mr.backends import Unavailable
from cnn_mr.backends.cuda import CudaBackend

Part = Callable[[Path, Path], Figures]

TESTS = [sys.executable, "-m", "pytest", "-q", "tests/backends/test_operations.py", "tests/runtime/pipeline"]
TESTS += ["tests/backends/test_sequences.py", "tests/graph", "tests/oracle", "-k"]
ON_THE_GPU = "cuda and not shim"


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
    chosen = f"{ON_THE_GPU} and (limits or fused or overlapping or optimisers or normalisation or stacked)"
    return _command(program, "--tool", tool, "--error-exitcode", "1", *TESTS, chosen)


def _out_of_time(*_: object) -> None:
    raise TimeoutError("it ran past its share of the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds mnist/ and cifar10/")
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--out", type=Path, default=Path("build/gpu-check.json"))
    options = parser.parse_args()
    try:
        results: Figures = {"gpu": CudaBackend().describe()}
    except Unavailable as error:
        sys.exit(f"error: {error}")

    # Each has a limit in seconds. Together they leave half a minute of the eight for installing.
    parts: dict[str, tuple[Part, int]] = {
        "tests": (_command(*TESTS, ON_THE_GPU, "-n", str(min(8, os.cpu_count() or 1))), 130),
        "memcheck": (_sanitizer("memcheck"), 50),
        "racecheck": (_sanitizer("racecheck"), 50),
        "MNIST": (gpu.accuracy, 60),
        "against one native core": (gpu.against_one_core, 45),
        "split-K": (gpu.split_k, 15),
        "LeNet-5 against PyTorch": (gpu.against_pytorch(options.torch_python, 0), 50),
        "CIFAR-10 against PyTorch": (gpu.against_pytorch(options.torch_python, 2), 50),
    }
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
        print(f"{name}: {results[name]}", flush=True)
        options.out.write_text(json.dumps(results, indent=1))
    if failed := [name for name in parts if not results[name].get("passed", True)]:
        sys.exit(f"error: these failed: {', '.join(failed)}. See {options.out}.")


if __name__ == "__main__":
    main()
