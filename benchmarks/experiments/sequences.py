"""Recurrent networks on strips of digits, the adding problem, MNIST's rows and Shakespeare, and then compressed."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import cnn_mr
from benchmarks import strips
from benchmarks.experiments import adding
from benchmarks.experiments.trials import Table, Trial, built_in, prepared, run_all

CELLS = ("lru", "gru", "rnn")
LENGTH = 100
# The language model uses its weights more fully than the others, and needs more of them, and longer, to recover.
COMPRESSION: dict[str, dict[str, Any]] = {"language": {"share": 0.55, "iterations": 8}}


def adding_samples(count: int, seed: int) -> tuple[Any, Any]:
    """Two rows: numbers from 0 to 1, and a mark in each half. The label is the sum of the marked numbers, in 255ths."""
    random, images = np.random.default_rng(seed), np.zeros((count, 2, LENGTH), np.uint8)
    images[:, 0] = random.integers(256, size=(count, LENGTH))
    marks = random.integers(LENGTH // 2, size=(count, 2)) + np.array([0, LENGTH // 2])
    np.put_along_axis(images[:, 1], marks, 255, axis=1)
    return images, np.take_along_axis(images[:, 0], marks, axis=1).sum(axis=1)


def recurrent(cell: str, units: int, along: str, learning_rate: float, **changes: Any) -> dict[str, Any]:
    layers = [{"type": cell, "units": units, "along": along, "output": "last"}, {"type": "dense", "units": "classes"}]
    return {
        "layers": layers,
        "local_sgd": {"inner": {"type": "adamw", "learning_rate": learning_rate, "weight_decay": 0.01}, "decay": 0.6},
    } | changes


def trials(data: Path, folder: Path) -> dict[tuple[str, str], Trial]:
    """The longest come first, so that the cores end together."""
    digits = prepared(strips.compose("digits", data, folder / "strips"), folder / "digits")
    text = prepared(data / "text/tinyshakespeare.txt", folder / "text", shards=2, holdout=0.1)
    mnist, sums = prepared(data / "mnist", folder / "mnist"), folder / "adding"
    prepared(adding_samples(20_000, 0), sums, test=adding_samples(5_000, 1))
    options = {"sums": [int(name) / 255 for name in cnn_mr.inspect(sums)["classes"]]}
    miss = {"type": "custom", "name": "adding.SquaredMiss", "options": options}
    return {
        ("Shakespeare", "language"): Trial(text, built_in("language"), folder / "language run"),
        ("Digit strips", "crnn"): Trial(digits, built_in("crnn")),
        **{
            ("MNIST by rows", cell): Trial(
                mnist, recurrent(cell, 128, "rows", 0.001 if cell == "rnn" else 0.005, augmentation={"shift": 1})
            )
            for cell in CELLS
        },
        **{
            ("Adding", cell): Trial(
                sums,
                recurrent(cell, 64, "columns", 0.001 if cell == "rnn" else 0.005, loss=miss),
                code=(Path(adding.__file__),),
            )
            for cell in CELLS
        },
        ("MNIST", "mlp"): Trial(mnist, built_in("mlp"), folder / "mlp run"),
    }


def figure_of(task: str, scores: dict[str, Any]) -> str:
    if task == "Adding":
        return f"mean squared error {scores['loss']:.5f}"
    if "bits_per_character" in scores:
        return f"{scores['bits_per_character']:.3f} bits a character, {scores['accuracy']:.2%} predicted"
    if "character_error_rate" in scores:
        return f"{scores['accuracy']:.2%} read exactly, {scores['character_error_rate']:.2%} of characters wrong"
    return f"{scores['accuracy']:.2%}"


def run(data: Path, folder: Path, figure: Figure) -> Table:
    planned = trials(data, folder)
    outcomes = run_all(planned)
    table = [
        ["Task", "Network", "On the test split"],
        *([*key, figure_of(key[0], outcome.scores)] for key, outcome in outcomes.items()),
    ]
    for (task, name), trial in planned.items():
        if trial.out:
            options = COMPRESSION.get(name, {"iterations": 3})
            result = cnn_mr.compress(trial.out, trial.dataset, folder / f"{name} compressed", **options)
            sizes = " → ".join(f"{result[when]['parameters']:,}" for when in ("before", "after"))
            whole = result["before"]["microseconds"] / result["after"]["microseconds"]
            speed = f"{result['speed_up']:.2f}× in those layers, {whole:.2f}× in all"
            table.append([task, f"{name}, compressed: {sizes}, {speed}", figure_of(task, result["after"])])
            table.append([task, f"{name}, compressed and fine-tuned", figure_of(task, result["fine_tuned"])])

    for axes, task in zip(figure.subplots(1, 2), ("Adding", "MNIST by rows"), strict=True):
        for cell in CELLS:
            history = outcomes[task, cell].history
            values = [
                record["validation_loss"] if task == "Adding" else 100 - 100 * record["validation_accuracy"]
                for record in history
            ]
            axes.semilogy([record["iteration"] for record in history], values, label=cell)
        axes.set(
            title=task, xlabel="iteration", ylabel="mean squared error" if task == "Adding" else "validation error, %"
        )
        axes.legend()
    return table
