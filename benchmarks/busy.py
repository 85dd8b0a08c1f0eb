"""`make bench-busy`: whole commands with no flag against `--threads 1`, on quiet cores and beside busy processes."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cnn_mr
from benchmarks.timing import spread

MOBILENET = "timm/mobilenetv3_large_100.ra_in1k"


@contextmanager
def beside(count: int) -> Iterator[None]:
    with ExitStack() as started:
        for _ in range(count):
            process = started.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            started.callback(process.kill)
        yield


def seconds_to_train(*arguments: str | Path) -> float:
    with tempfile.TemporaryDirectory() as run:
        started = time.perf_counter()
        command = [sys.executable, "-m", "cnn_mr", "train", *arguments, "--out", run, "--backend", "native"]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="a folder with mnist/ and flowers/")
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    cnn_mr.prepare(options.data / "mnist", digits := Path(folder, "mnist"))
    cnn_mr.prepare(options.data / "flowers/flowers.tar", flowers := Path(folder, "flowers"))
    networks: dict[str, list[str | Path]] = {
        "LeNet-5": [digits, "--recipe", "lenet5", "--iterations", "2"],
        "MobileNetV3": [flowers, "--init", MOBILENET, "--size", "128", "--iterations", "1"],
    }
    print("| Network | Busy processes | No flag, s | `--threads 1`, s | Ratio |\n|---|---|---|---|---|")
    for name, arguments in networks.items():
        seconds_to_train(*arguments)  # It fetches the model, and fills the disk's cache.
        for busy in 0, 1, 3:
            with beside(busy):
                pairs = [
                    (seconds_to_train(*arguments), seconds_to_train(*arguments, "--threads", "1"))
                    for _ in range(options.rounds)
                ]
            times = (spread(column, ".1f") for column in zip(*pairs, strict=True))
            cells = name, str(busy), *times, spread([ours / one for ours, one in pairs], ".2f")
            print(f"| {' | '.join(cells)} |", flush=True)
