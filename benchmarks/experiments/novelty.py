"""How well `novelty` and the probability tell pictures of none of a model's classes from its test pictures."""

import shutil
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import cnn_mr
from benchmarks import composed
from benchmarks.experiments.fine_tuning import MOBILE
from benchmarks.experiments.trials import Table

FLOWERS: dict[str, dict[str, Any]] = {
    "no flag": {},
    "MobileNetV3's head": {"init": MOBILE, "size": 160, "freeze": "all"},
}
FIFTH = "tulips"
# A run keeps only a few hundred embeddings, so one training photograph in this many is enough.
EVERY = 3
FASHION = Path(__file__).parents[2] / "data/fashion-mnist"


def auroc(known: NDArray[Any], others: NDArray[Any]) -> float:
    """The chance that one of the others scores higher than a known one. A tie counts half."""
    ranks = sum(np.searchsorted(np.sort(known), others, side).mean() for side in ("left", "right"))
    return float(ranks / 2 / len(known))


def scores_of(run: Path, source: Path) -> NDArray[Any]:
    """A row of novelties, and one of doubts."""
    answers = cnn_mr.predict(run, source, split="test" if any(source.glob("t10k-*")) else None)
    return np.array([[answer["novelty"], 1 - answer["probability"]] for answer in answers]).T


def run(data: Path, folder: Path, figure: Figure) -> Table:
    flowers, axes = composed.unpacked(data, folder), figure.subplots()
    shutil.move(flowers / "test" / FIFTH, folder / FIFTH)
    shutil.rmtree(flowers / "train" / FIFTH)
    for number, path in enumerate(sorted(flowers.glob("train/*/*"))):
        if number % EVERY:
            path.unlink()
    with tarfile.open(data / "camvid/camvid.tar") as archive:
        archive.extractall(folder, [member for member in archive if "/test/images/" in member.name], filter="data")
    strangers = {"Tulips": folder / FIFTH, "CamVid's roads": folder / "camvid/test/images"}
    cases = [(f"Four flowers, {title}", flowers, flowers / "test", keys, strangers) for title, keys in FLOWERS.items()]
    cases.append(("MNIST, `lenet5`", data / "mnist", data / "mnist", {"recipe": "lenet5"}, {"Fashion-MNIST": FASHION}))
    table = [["Run", "Others", "AUROC of novelty", "Of probability", "Test pictures over 1", "Others over 1"]]
    for number, (title, source, test, options, sources) in enumerate(cases):
        cnn_mr.train(source, out := folder / str(number), **options)
        known = scores_of(out, test)
        for name, other in sources.items():
            others = scores_of(out, other)
            areas = (f"{auroc(*pair):.3f}" for pair in zip(known, others, strict=True))
            table.append([title, name, *areas, *(f"{np.mean(side[0] > 1):.0%}" for side in (known, others))])
            axes.ecdf(others[0], label=f"{title}: {name}")
        axes.ecdf(known[0], linestyle=":", label=f"{title}: test pictures")
    axes.set(xlabel="novelty", ylabel="share of the pictures")
    axes.legend(fontsize=7)
    return table
