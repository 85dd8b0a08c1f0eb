"""What more shards cost when all of MobileNetV3 is fine-tuned on the flowers, with `train`'s defaults."""

import statistics
from itertools import accumulate
from pathlib import Path

from matplotlib.figure import Figure

import cnn_mr
from benchmarks.experiments.fine_tuning import MOBILE
from benchmarks.experiments.trials import Outcome, Table

SHARDS, SEEDS = (1, 8, 32), (0, 1, 2)


def _outcome(flowers: Path, out: Path, shards: int, seed: int) -> Outcome:
    history = cnn_mr.train(flowers, out, init=MOBILE, size=160, shards=shards, seed=seed)["history"]
    return Outcome(cnn_mr.evaluate(out, out / "dataset"), history)


def run(data: Path, folder: Path, figure: Figure) -> Table:
    flowers, axes = data / "flowers/flowers.tar", figure.subplots()
    table = [["Shards", "Iterations", "Epochs", "Test accuracy of each seed", "Mean"]]
    for shards in SHARDS:
        outcomes = [_outcome(flowers, folder / f"{shards}-{seed}", shards, seed) for seed in SEEDS]
        history, accuracies = outcomes[0].history, [outcome.accuracy for outcome in outcomes]
        epochs = list(accumulate(record["epochs"] for record in history))
        axes.plot(epochs, outcomes[0].curve()[1], label=f"--shards {shards}")
        each, mean = ", ".join(f"{accuracy:.2%}" for accuracy in accuracies), statistics.mean(accuracies)
        table.append([str(shards), str(history[-1]["iteration"]), f"{epochs[-1]:.1f}", each, f"{mean:.2%}"])
    axes.set(xlabel="epochs", ylabel="validation accuracy, %")
    figure.legend(fontsize=8, loc="outside right center")
    return table
