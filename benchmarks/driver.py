"""What large networks cost the driver on `-r local`: memory, temporary files, and time outside the mappers."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import cnn_mr
from benchmarks.timing import RESULTS, peak_bytes
from cnn_mr.commands.demo import SAMPLE

ITERATIONS = 4
# The units of a hidden layer that gives about this many million weights on 28×28 images.
UNITS = {11: 13_836, 50: 62_893}
CASES = [(11, 32, "local-sgd"), (11, 8, "local-sgd"), (50, 8, "local-sgd"), (11, 8, "ring"), (11, 32, "ring")]


def bytes_under(folder: Path, pattern: str = "*") -> int:
    total = 0
    for root, _, names in os.walk(folder):
        for name in names if Path(root).match(pattern) else ():
            with suppress(OSError):
                total += os.lstat(f"{root}/{name}").st_size
    return total


def seconds_to_write_and_read(folder: Path, files: int, size: int) -> float:
    content, started = os.urandom(size), time.perf_counter()
    paths = [folder / f"peer-{number}" for number in range(files)]
    for path in paths:
        path.write_bytes(content)
    for path in paths:
        path.read_bytes()
    seconds = time.perf_counter() - started
    for path in paths:
        path.unlink()
    return seconds


def measured(folder: Path, millions: int, shards: int, method: str) -> dict[str, Any]:
    layers = [{"type": "dense", "units": UNITS[millions]}, "relu", {"type": "dense", "units": "classes"}]
    (folder / "recipe.yaml").write_text(json.dumps({"layers": layers, "local_sgd": {"warm_start": 0, "epochs": 1}}))
    (temporary := folder / "tmp").mkdir()
    cnn_mr.prepare(SAMPLE, folder / "data", shards=shards, validation=0.8)
    command = [sys.executable, "-m", "cnn_mr", "train", "data", "--out", "run", "--recipe", "recipe.yaml", "--json"]
    command += ["-r", "local", "--method", method, "--iterations", str(ITERATIONS)]
    driver, workers, disk, stored = 0.0, 0.0, 0, dict[int, float]()
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as trainer:
        while trainer.poll() is None:
            with suppress(psutil.Error):
                workers = max(
                    workers, *(peak_bytes(worker.pid) / 1e6 for worker in psutil.Process(trainer.pid).children()), 0
                )
            driver = max(driver, peak_bytes(trainer.pid) / 1e6)
            disk = max(disk, bytes_under(temporary) + bytes_under(folder / "run", "*.partial"))
            for path in folder.glob("run/checkpoints/iteration-*.h5"):
                stored.setdefault(int(path.stem[-6:]), time.perf_counter())
            time.sleep(0.05)
        history = json.loads(trainer.communicate()[0])["history"]
    updates = history[-1]["shuffle_bytes"]
    outside = [
        stored[record["iteration"]] - stored[record["iteration"] - 1] - record["map_seconds"] for record in history[1:]
    ]
    peer = [seconds_to_write_and_read(temporary, shards, updates // shards) for _ in range(3)]
    return {
        "case": f"{millions} million weights, {shards} shards, {method}",
        "driver, MB": round(driver),
        "a worker, MB": round(workers),
        "temporary files / updates": round(disk / updates, 2),
        "seconds outside the mappers": [round(seconds, 2) for seconds in sorted(outside)],
        "seconds to write and read the updates": [round(seconds, 2) for seconds in sorted(peer)],
        "ratio": round(statistics.median(outside) / statistics.median(peer), 2),
    }


def main() -> None:
    results = []
    for case in [CASES[int(number)] for number in sys.argv[1:]] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            results.append(measured(Path(folder), *case))
        print(json.dumps(results[-1], indent=1), flush=True)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / "driver.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
