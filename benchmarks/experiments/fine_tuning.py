"""What pretrained networks reach on photographs of flowers, with `train`'s defaults. It downloads the two models."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import cnn_mr
from benchmarks.experiments.trials import Outcome, Table

MOBILE = "timm/mobilenetv3_large_100.ra_in1k"
RUNS: dict[str, dict[str, Any]] = {
    "No flag: ConvNeXt-Tiny's head": {},
    "MobileNetV3's head": {"init": MOBILE, "size": 160, "freeze": "all"},
    **{f"MobileNetV3, `--shards {shards}`": {"init": MOBILE, "size": 160, "shards": shards} for shards in (1, 8, 32)},
}


def run(data: Path, folder: Path, figure: Figure) -> Table:
    flowers, axes = data / "flowers/flowers.tar", figure.subplots()
    table = [["Run", "Test accuracy", "Test loss"]]
    for number, (title, options) in enumerate(RUNS.items()):
        history = cnn_mr.train(flowers, folder / str(number), **options)["history"]
        outcome = Outcome(cnn_mr.evaluate(folder / str(number), flowers), history)
        axes.plot(*outcome.curve(), label=title)
        table.append([title, f"{outcome.accuracy:.2%}", f"{outcome.scores['loss']:.3f}"])
    axes.set(xlabel="iteration", ylabel="validation accuracy, %")
    figure.legend(fontsize=8, loc="outside right center")
    return table
