"""What each way of sending updates costs in accuracy on MNIST."""

from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.experiments.trials import Table, Trial, built_in, prepared, run_all

SHARDS, SEEDS = 8, range(3)
CODECS: dict[str, dict[str, Any]] = {f"`--codec {name}`": {"codec": name} for name in ("float32", "bfloat16", "int8")}
WAYS: dict[str, dict[str, Any]] = CODECS | {
    "`--truncate 0.1`": {"truncate": 0.1},
    "`--method ring`": {"method": "ring"},
}


def run(data: Path, folder: Path, figure: Figure) -> Table:
    digits = prepared(data / "mnist", folder / "mnist", SHARDS)
    outcomes = run_all(
        {(way, seed): Trial(digits, built_in("lenet5", seed=seed, **WAYS[way])) for way in WAYS for seed in SEEDS}
    )
    table, axes = [["Way", "Update bytes", "Test accuracy"]], figure.subplots()
    for way in WAYS:
        accuracies = [outcomes[way, seed].accuracy for seed in SEEDS]
        sent = [outcomes[key, 0].history[-1]["shuffle_bytes"] for key in (way, next(iter(WAYS)))]
        spread = f"{mean(accuracies):.2%} ({100 * min(accuracies):.2f} to {100 * max(accuracies):.2f})"
        table.append([way, f"{sent[0] / sent[1]:.3f}", spread])
        axes.plot(*outcomes[way, 0].curve(), label=way.replace("`", ""))
    axes.set(xlabel="iteration", ylabel="validation accuracy on MNIST, %")
    figure.legend(fontsize=8, loc="outside right center")
    return table
