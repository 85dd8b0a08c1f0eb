"""Cross-entropy against the focal losses, where classes are of very unequal size."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.experiments.trials import Table, Trial, built_in, mean_and_deviation, plates, prepared, run_all
from benchmarks.networks import Samples, mnist

SEEDS = range(5)
LOSSES: dict[str, dict[str, Any]] = {
    "cross-entropy": {"type": "cross_entropy"},
    "cross-entropy, smoothed": {"type": "cross_entropy", "label_smoothing": 0.1},
    "focal": {"type": "focal"},
    "sigmoid-weighted": {"type": "sigmoid_focal"},
    "cross-entropy, balanced": {"type": "focal", "gamma": 0, "alpha": "balanced"},
    "focal, balanced": {"type": "focal", "alpha": "balanced"},
    "sigmoid-weighted, balanced": {"type": "sigmoid_focal", "alpha": "balanced"},
}


def long_tailed(samples: Samples) -> Samples:
    """From 5,000 zeros down to 50 nines, by equal factors."""
    images, labels = samples
    kept = [np.flatnonzero(labels == digit)[: round(5000 / 100 ** (digit / 9))] for digit in range(10)]
    return images[np.concatenate(kept)], labels[np.concatenate(kept)]


def run(data: Path, folder: Path, figure: Figure) -> Table:
    tasks = {
        "Plates": plates(data, folder),
        "MNIST 100:1": prepared(long_tailed(mnist(data)), folder / "mnist", test=mnist(data, "t10k")),
    }
    outcomes = run_all(
        {
            (task, name, seed): Trial(dataset, built_in("lenet5", loss=loss, seed=seed))
            for task, dataset in tasks.items()
            for name, loss in LOSSES.items()
            for seed in SEEDS
        }
    )
    recalls = {(task, name): [outcomes[task, name, seed].macro_recall for seed in SEEDS] for task, name, _ in outcomes}
    for axes, task in zip(figure.subplots(1, 2, sharey=True), tasks, strict=True):
        for name in reversed(LOSSES):
            axes.plot(100 * np.array(recalls[task, name]), [name] * len(SEEDS), "oC0", alpha=0.5)
        axes.set(title=task, xlabel="macro recall on the test split, %")
    return [
        ["Loss", *tasks],
        *([name, *(mean_and_deviation(recalls[task, name]) for task in tasks)] for name in LOSSES),
    ]
