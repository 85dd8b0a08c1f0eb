"""`make bench`: every measurement on this machine, in one run. Results and plots go to build/bench/."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import against_pytorch, kernels, plots, scaling
from benchmarks.networks import CASES
from benchmarks.timing import RESULTS, on_cores

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="the folder that holds mnist/ and cifar10/")
parser.add_argument("--torch-python", default=sys.executable)
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
data, python, rounds = options.data, options.torch_python, options.rounds

with tempfile.TemporaryDirectory() as scratch:

    def folder() -> Path:
        return Path(tempfile.mkdtemp(dir=scratch))

    with on_cores(1):
        results: dict[str, Any] = {
            "sgemm": kernels.sgemm_gflops(),
            "kernels": {case.name: kernels.measure(case) for case in CASES},
        }
    kernels.show(results["sgemm"], results["kernels"])
    results["throughput"] = {
        case.name: against_pytorch.throughput(case, data, folder(), python, rounds) for case in CASES
    }
    results["workers"] = scaling.workers(data, folder(), rounds)
    results["ten times the data"] = scaling.ten_times_the_data(data, folder())
    results["sizes"] = scaling.sizes(data, folder())
    results["time to 99%"] = against_pytorch.time_to_accuracy(data, folder(), python, rounds)

RESULTS.mkdir(parents=True, exist_ok=True)
(RESULTS / "results.json").write_text(json.dumps(results, indent=1))
plots.speed(results, RESULTS / "speed.png")
plots.scaling(results, RESULTS / "scaling.png")
