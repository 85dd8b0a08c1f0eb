"""What `--precision int8` costs five networks' heads on the flowers, in inference and in the frozen features."""

import re
from pathlib import Path

from matplotlib.figure import Figure

import cnn_mr
from benchmarks.experiments.trials import Table
from benchmarks.pretrained.against_peers import NETWORKS
from cnn_mr.checkpoints import calibration_file
from cnn_mr.storage.local import Local
from cnn_mr.training.defaults import PRETRAINED


def _convolutions(out: Path, weights_sha256: str) -> str:
    calibrated = calibration_file.load(Local(out), weights_sha256)
    assert calibrated, "predicting in int8 leaves a calibration in the run"
    return str(re.findall(r"\d+ of \d+", calibrated.summary)[0])


def run(data: Path, folder: Path, figure: Figure) -> Table:
    cnn_mr.prepare(data / "flowers/flowers.tar", flowers := folder / "flowers")
    table, gains = [["Network", "float32", "int8", "Answers changed", "Convolutions in int8"]], []
    for name, (init, _) in NETWORKS.items():
        weights = cnn_mr.train(flowers, out := folder / name, init=init, freeze="all")["weights_sha256"]
        exact, narrow = (cnn_mr.predict(out, flowers, precision=way) for way in ("float32", "int8"))
        right = [sum(row["label"] == row["true_label"] for row in rows) / len(rows) for rows in (exact, narrow)]
        changed = sum(one["label"] != other["label"] for one, other in zip(exact, narrow, strict=True))
        counts = f"{changed} of {len(exact)}", _convolutions(out, weights)
        table.append([name, *(f"{share:.2%}" for share in right), *counts])
        gains.append(100 * (right[1] - right[0]))
    cnn_mr.train(flowers, out := folder / "features", init=PRETRAINED, freeze="all", precision="int8")
    accuracy = cnn_mr.evaluate(out, flowers)["accuracy"]
    table.append(["convnext, fitted to int8 features", f"{accuracy:.2%}", "", "", ""])
    axes = figure.subplots()
    axes.bar(list(NETWORKS), gains)
    axes.set(ylabel="points of test accuracy that int8 gains")
    return table
