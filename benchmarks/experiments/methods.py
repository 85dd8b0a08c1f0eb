"""`full-batch` with each optimiser against `local-sgd`: accuracy against iterations."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.experiments.trials import Table, Trial, built_in, prepared, run_all

ITERATIONS = 100
METHODS: dict[str, dict[str, Any]] = {"local-sgd": {}} | {
    name: {
        "method": "full-batch",
        "full_batch": {"optimizer": name},
        "stop": {"iterations": ITERATIONS, "patience": None},
    }
    for name in ("lbfgs", "adam", "rprop", "momentum", "gradient_descent")
}


def run(data: Path, folder: Path, figure: Figure) -> Table:
    digits, axes = prepared(data / "mnist", folder / "mnist"), figure.subplots()
    outcomes = run_all({name: Trial(digits, built_in("lenet5", **method)) for name, method in METHODS.items()})
    for name, outcome in outcomes.items():
        axes.plot(*outcome.curve(), label=name)
    axes.set(xlabel="iteration", ylabel="validation accuracy, %", ylim=(50, 100))
    axes.legend(fontsize=8)
    return [["Method", "Test accuracy"], *([name, f"{outcome.accuracy:.2%}"] for name, outcome in outcomes.items())]
