"""`make bench-hosts`: measurements on a driver, a storage host and workers, each in its own network namespace."""

import argparse
import json
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.hosts import against_ddp, faults, scale, traffic
from benchmarks.hosts.clusters import ENGINES, cluster_of
from benchmarks.timing import RESULTS

CASES = [
    *(f"faults:{engine}" for engine in ENGINES),
    "folder:hadoop",
    "tar:yarn",
    "traffic:spark",
    "model:spark",
    "ddp:spark",
]


def measured(case: str, flowers: Path, python: str) -> dict[str, Any]:
    name, engine = case.split(":")
    shared = flowers.parent, Path(python).absolute().parents[1]
    with cluster_of(engine, *shared, workers=2 if name == "ddp" else 3) as cluster:
        if name == "ddp":
            return against_ddp.measure(cluster, flowers, python)
        if name == "faults":
            return faults.measure(cluster, flowers / "test")
        if name in ("folder", "tar"):
            return scale.measure(cluster, flowers, in_a_tar=name == "tar")
        folder = Path(tempfile.mkdtemp(dir=flowers.parent))
        return {"traffic": traffic.on_the_wire, "model": traffic.against_the_model}[name](cluster, folder)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", default=CASES, help=f"NAME:ENGINE, by default {' '.join(CASES)}")
parser.add_argument("--data", type=Path, required=True, help="the folder that holds flowers/")
parser.add_argument("--torch-python", default=sys.executable)
options = parser.parse_args()

RESULTS.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory() as scratch, tarfile.open(options.data / "flowers/flowers.tar") as archive:
    archive.extractall(scratch, [member for member in archive if member.name.endswith(".jpg")], filter="data")
    for case in options.cases:
        report = json.dumps({case: measured(case, Path(scratch, "flowers"), options.torch_python)}, indent=1)
        (RESULTS / f"hosts-{case.replace(':', '-')}.json").write_text(report)
        print(report, flush=True)
