"""Cuts a busy worker's link in the middle of `prepare`, `train` and `predict`, and compares with an unbroken run."""

import csv
import io
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import cnn_mr
from benchmarks.hosts.clusters import Cluster, Watched
from benchmarks.hosts.network import Host

RECIPE = Path(__file__).with_name("small.yaml")
# In each command, the job during which the link is cut.
JOBS = {"prepare": "DecodingJob", "train": "IterationJob", "predict": "PredictionJob"}
BUSY_SECONDS, PATIENCE_SECONDS = 0.1, 120


def busy_worker(cluster: Cluster) -> Host:
    """The first whose Python processes have computed for a while from now."""

    def seconds(worker: Host) -> float:
        total = 0.0
        for number in worker.processes():
            with suppress(psutil.Error):
                if "python" in (process := psutil.Process(number)).name():
                    total += sum(process.cpu_times()[:2])
        return total

    before, deadline = (
        {worker: seconds(worker) for worker in cluster.network.workers},
        time.monotonic() + PATIENCE_SECONDS,
    )
    while time.monotonic() < deadline:
        for worker, earlier in before.items():
            if seconds(worker) > earlier + BUSY_SECONDS:
                return worker
        time.sleep(0.01)
    raise RuntimeError("no worker got busy.")


def with_a_cut(cluster: Cluster, job: str, *arguments: object) -> tuple[Watched, float]:
    """Also returns how long the job went on after the cut. The link is mended once the command has ended."""
    cut: list[tuple[Host, float]] = []
    ended: list[float] = []

    def told(line: str) -> None:
        if cut and line.startswith(("job ", "peak ")):
            ended.append(time.monotonic())
        elif not cut and line.strip() == f"job {job}":
            (worker := busy_worker(cluster)).cut()
            cut.append((worker, time.monotonic()))

    try:
        return cluster.watch(*arguments, told=told), ended[0] - cut[0][1]
    finally:
        for worker, _ in cut:
            worker.mend()


def unbroken(pictures: Path) -> dict[str, Any]:
    """What each command gives on the inline runner."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fingerprint = cnn_mr.prepare(pictures, folder / "data", shards=6)["fingerprint"]
        weights = cnn_mr.train(folder / "data", folder / "run", recipe=RECIPE)["weights_sha256"]
        cnn_mr.predict(folder / "run", pictures, out=folder / "all.csv")
        return {"prepare": fingerprint, "train": weights, "predict": _rows((folder / "all.csv").read_bytes(), pictures)}


def outcomes(cluster: Cluster, pictures: Path, cut_in: tuple[str, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What each command gives on the cluster, and how long its job took after the cut."""
    source, root, seconds = cluster.upload(pictures, "pictures"), cluster.root, {}

    def run(*arguments: object) -> Any:
        if (command := str(arguments[0])) not in cut_in:
            return cluster.watch(*arguments).result
        watched, seconds[command] = with_a_cut(cluster, JOBS[command], *arguments)
        return watched.result

    fingerprint = run("prepare", source, "--out", f"{root}/data", "--shards", 6)["fingerprint"]
    weights = run("train", f"{root}/data", "--out", f"{root}/run", "--recipe", RECIPE)["weights_sha256"]
    parts = run("predict", f"{root}/run", source, "--out", f"{root}/parts")["parts"]
    rows = [row for part in range(parts) for row in _rows(cluster.read(f"{root}/parts/part-{part:05d}.csv"), source)]
    return {"prepare": fingerprint, "train": weights, "predict": rows}, seconds


def _rows(table: bytes, source: object) -> list[list[str]]:
    _, *rows = csv.reader(io.StringIO(table.decode()))
    return [[name.removeprefix(str(source)), *answer] for name, *answer in rows]


def measure(cluster: Cluster, pictures: Path) -> dict[str, Any]:
    expected, (found, seconds) = unbroken(pictures), outcomes(cluster, pictures, tuple(JOBS))
    return {
        name: {"the same": found[name] == expected[name], "seconds after the cut": round(seconds[name])}
        for name in JOBS
    }
