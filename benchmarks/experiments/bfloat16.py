"""What `--precision bfloat16` costs when all layers are fine-tuned on the flowers."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import cnn_mr
from benchmarks.experiments.trials import Outcome, Table
from benchmarks.pretrained.against_peers import NETWORKS

PRECISIONS = ("float32", "bfloat16")


def run(data: Path, folder: Path, figure: Figure) -> Table:
    cnn_mr.prepare(data / "flowers/flowers.tar", flowers := folder / "flowers")
    table, axes = [["Network", *PRECISIONS, "Answers changed"]], figure.subplots()
    for name in ("resnet50", "convnext"):
        accuracies, answers = [], []
        for way in PRECISIONS:
            options: dict[str, Any] = {"init": NETWORKS[name][0], "freeze": "none", "size": 128, "iterations": 2}
            history = cnn_mr.train(flowers, out := folder / f"{name}-{way}", precision=way, **options)["history"]
            axes.plot(*Outcome({}, history).curve(), label=f"{name}, {way}")
            answers.append(rows := cnn_mr.predict(out, flowers))
            accuracies.append(sum(row["label"] == row["true_label"] for row in rows) / len(rows))
        changed = sum(one["label"] != other["label"] for one, other in zip(*answers, strict=True))
        table.append([name, *(f"{share:.2%}" for share in accuracies), f"{changed} of {len(rows)}"])
    axes.set(xlabel="iteration", ylabel="validation accuracy, %")
    axes.legend(fontsize=8)
    return table
