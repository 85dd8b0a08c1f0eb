"""What pretrained networks reach on photographs of flowers, with `train`'s defaults. It downloads the two models."""

import io
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from matplotlib.figure import Figure
from PIL import Image

import cnn_mr
from benchmarks.experiments.trials import Outcome, Table

MOBILE = "timm/mobilenetv3_large_100.ra_in1k"
RUNS: dict[str, dict[str, Any]] = {
    "No flag: ConvNeXt-Tiny's head": {},
    "MobileNetV3's head": {"init": MOBILE, "size": 160, "freeze": "all"},
}


def as_deep_tiffs(flowers: Path, folder: Path) -> Path:
    """With 766 of their 65,536 levels in use, and a fourth band of noise."""
    random = np.random.default_rng(0)
    with tarfile.open(flowers) as archive:
        for member in (member for member in archive if member.name.endswith(".jpg")):
            file = archive.extractfile(member)
            assert file
            colours = np.asarray(Image.open(io.BytesIO(file.read())).convert("RGB"), np.uint16)
            noise = random.integers(0, 766, colours.shape[:2], np.uint16)
            path = folder.joinpath(*Path(member.name).parts[-3:]).with_suffix(".tif")
            path.parent.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(path, 29400 + np.dstack([3 * colours, noise]))
    return folder


def run(data: Path, folder: Path, figure: Figure) -> Table:
    flowers, axes = data / "flowers/flowers.tar", figure.subplots()
    table = [["Run", "Test accuracy", "Test loss"]]
    runs = [(title, flowers, options) for title, options in RUNS.items()]
    runs.append(("No flag, as 16-bit TIFFs", as_deep_tiffs(flowers, folder / "tiffs"), {}))
    for number, (title, source, options) in enumerate(runs):
        history = cnn_mr.train(source, folder / str(number), **options)["history"]
        outcome = Outcome(cnn_mr.evaluate(folder / str(number), source), history)
        axes.plot(*outcome.curve(), label=title)
        table.append([title, f"{outcome.accuracy:.2%}", f"{outcome.scores['loss']:.3f}"])
    axes.set(xlabel="iteration", ylabel="validation accuracy, %")
    figure.legend(fontsize=8, loc="outside right center")
    return table
