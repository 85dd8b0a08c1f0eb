"""How well probabilities are calibrated, and whether the report finds labels that were swapped."""

import csv
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import cnn_mr
from benchmarks import composed
from benchmarks.experiments.fine_tuning import MOBILE
from benchmarks.experiments.trials import Table
from cnn_mr.checkpoints import file
from cnn_mr.storage import Local

SWAPPED, TOP = 0.05, 0.1
FLOWERS: dict[str, dict[str, Any]] = {"Flowers, no flag": {}, "Flowers, MobileNetV3": {"init": MOBILE, "size": 160}}


def with_swaps(flowers: Path) -> tuple[Path, set[str], int]:
    """A list of the training photographs, the names of those whose labels are wrong, and the number of all."""
    paths, random = sorted(flowers.glob("train/*/*")), np.random.default_rng(0)
    labels = {str(path.relative_to(flowers)): path.parent.name for path in paths}
    classes, swapped = set(labels.values()), random.choice(list(labels), round(SWAPPED * len(labels)), replace=False)
    for name in swapped:
        labels[name] = random.choice(sorted(classes - {labels[name]}))
    with (flowers / "swapped.csv").open("w", newline="") as table:
        csv.writer(table).writerows([("file", "label"), *labels.items()])
    return flowers / "swapped.csv", set(swapped), len(labels)


def run(data: Path, folder: Path, figure: Figure) -> Table:
    flowers, axes = composed.unpacked(data, folder), figure.subplots()
    table = [
        ["Run", "Test accuracy", "Temperature", "Calibration error without it", "With it", "Swaps among the top tenth"]
    ]
    cnn_mr.prepare(data / "mnist", folder / "mnist")
    runs = [
        ("MNIST, `lenet5`", folder / "mnist", {"recipe": "lenet5"}),
        *((title, flowers, options) for title, options in FLOWERS.items()),
    ]
    for number, (title, source, options) in enumerate(runs):
        status = cnn_mr.train(source, folder / str(number), **options)
        file.write(file.load(Local(Path(status["checkpoint"]))).amended(temperature=None), raw := folder / "raw.h5")
        before, after = (cnn_mr.evaluate(model, source) for model in (raw, status["checkpoint"]))
        axes.plot(
            *([bucket[key] for bucket in after["calibration"]] for key in ("probability", "accuracy")), ".", label=title
        )
        errors = (f"{figures['expected_calibration_error']:.3f}" for figures in (before, after))
        table.append([title, f"{after['accuracy']:.2%}", str(status["temperature"]), *errors, ""])
    listed, swapped, total = with_swaps(flowers)
    for row, options in zip(table[2:], FLOWERS.values(), strict=True):
        cnn_mr.train(listed, out := folder / row[0], **options)
        suspects = cnn_mr.report(out, folder / "report.html")["suspects"][: math.floor(TOP * total)]
        row[-1] = f"{len(swapped & {suspect['input'] for suspect in suspects})} of {len(swapped)}"
    axes.set(xlabel="probability", ylabel="accuracy")
    axes.legend(fontsize=8)
    return table
