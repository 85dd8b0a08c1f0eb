"""`full-batch` with each optimiser against `local-sgd`: accuracy against iterations."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.experiments.trials import Table, Trial, built_in, plates, prepared, run_all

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
    datasets = {"MNIST": prepared(data / "mnist", folder / "mnist"), "Plates": plates(data, folder)}
    outcomes = run_all(
        {
            (task, name): Trial(dataset, built_in("lenet5", **method))
            for task, dataset in datasets.items()
            for name, method in METHODS.items()
        }
    )
    for axes, task in zip(figure.subplots(1, 2), datasets, strict=True):
        for name in METHODS:
            axes.plot(*outcomes[task, name].curve(), label=name)
        axes.set(title=task, xlabel="iteration", ylabel="validation accuracy, %", ylim=(50, 100))
    axes.legend(fontsize=8)

    def figures(task: str, name: str) -> list[str]:
        reached = [at for at, accuracy in zip(*outcomes[task, name].curve(), strict=True) if accuracy >= 95]
        return [str(reached[0]) if reached else "never", f"{outcomes[task, name].accuracy:.2%}"]

    header = [f"{task}: {what}" for task in datasets for what in ("iterations to 95%", "test accuracy")]
    return [
        ["Method", *header],
        *([name, *(figure for task in datasets for figure in figures(task, name))] for name in METHODS),
    ]
