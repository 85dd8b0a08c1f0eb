"""Mini-batch back-propagation in a 400-32-10 perceptron, against the batch size."""

import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.experiments.trials import Table, Trial, mean_and_deviation, prepared, run_all
from benchmarks.networks import mnist

SEEDS, EPOCHS = range(10), 20
TRAINING, TEST = 4096, 904
# For the same network and numbers of samples, on other digits.
PUBLISHED = {1: 90.86, 2: 90.96, 4: 91.23, 8: 91.53, 16: 92.55, 32: 92.33, 64: 91.52, 128: 90.41}
SCHEDULES = ("fixed learning rate", "linear scaling")


def recipe(schedule: str, batch: int, seed: int) -> dict[str, Any]:
    """The two schedules have the same learning rate at batch 32. The warm-up takes one epoch."""
    scaling = {"base_batch": 32, "warm_up": TRAINING // batch} if schedule == "linear scaling" else {}
    return {
        "layers": [{"type": "dense", "units": 32}, "sigmoid", {"type": "dense", "units": "classes"}],
        "loss": "squared_error",
        "batch": batch,
        "seed": seed,
        "local_sgd": {
            "inner": {"type": "sgd", "learning_rate": 0.05, "momentum": 0},
            "epochs": EPOCHS,
            "decay": 0,
            **scaling,
        },
        "stop": {"iterations": 1},
    }


def run(data: Path, folder: Path, figure: Figure) -> Table:
    train, test = (
        (images[:count, 4:24, 4:24], labels[:count])
        for (images, labels), count in ((mnist(data), TRAINING), (mnist(data, "t10k"), TEST))
    )
    dataset = prepared(train, folder / "digits", shards=1, test=test, validation=0)
    keys = [(schedule, batch) for schedule in SCHEDULES for batch in PUBLISHED]
    outcomes = run_all({(*key, seed): Trial(dataset, recipe(*key, seed)) for seed in SEEDS for key in keys})
    accuracies = {key: [outcomes[*key, seed].accuracy for seed in SEEDS] for key in keys}
    seconds = {
        size: statistics.median(outcomes[SCHEDULES[0], size, seed].seconds for seed in SEEDS) for size in PUBLISHED
    }

    left, right = figure.subplots(1, 2, sharex=True)
    for schedule in SCHEDULES:
        means = [100 * statistics.mean(accuracies[schedule, size]) for size in PUBLISHED]
        left.plot(list(PUBLISHED), means, "o-", label=schedule)
    left.plot(list(PUBLISHED), list(PUBLISHED.values()), "o:k", label="published, on other digits")
    left.set(xscale="log", xlabel="batch size", ylabel="test accuracy, %")
    left.set_xticks(list(PUBLISHED), list(map(str, PUBLISHED)))
    left.legend(fontsize=8)
    right.plot(list(seconds), list(seconds.values()), "o-")
    right.set(xlabel="batch size", ylabel="seconds of training", ylim=(0, None))
    return [
        ["Batch", "Published", *map(str.capitalize, SCHEDULES), "Speed against batch 1"],
        *(
            [
                str(batch),
                f"{published:.2f}",
                *(mean_and_deviation(accuracies[schedule, batch]) for schedule in SCHEDULES),
                f"{seconds[1] / seconds[batch]:.1f}×",
            ]
            for batch, published in PUBLISHED.items()
        ),
    ]
