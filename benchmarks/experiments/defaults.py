"""What the command line reaches with no flag but `--task`, on data that fixed defaults would get wrong."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageOps

from benchmarks import composed
from benchmarks.experiments.trials import Table

CIFAR_ROW = 1 + 3 * 32 * 32


def cli(*arguments: object) -> dict[str, Any]:
    return dict(json.loads(subprocess.check_output([sys.executable, "-m", "cnn_mr", *map(str, arguments), "--json"])))


def _saved(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def _photographs(flowers: Path, split: str, count: int, size: tuple[int, int]) -> list[Image.Image]:
    paths = sorted(flowers.glob(f"{split}/*/*"), key=lambda path: path.name)[:count]
    return [ImageOps.fit(Image.open(path).convert("RGB"), size) for path in paths]


def letters(flowers: Path, out: Path) -> Path:
    """Photographs with a white b or its mirror image, a d."""
    for split in "train", "test":
        for number, picture in enumerate(_photographs(flowers, split, 200, (128, 128))):
            draw, x, y = ImageDraw.Draw(picture), 20 + number % 37, 10 + number % 29
            draw.rectangle((x, y, x + 8, y + 80), fill="white")
            draw.ellipse((x, y + 36, x + 48, y + 80), outline="white", width=9)
            _saved(
                ImageOps.mirror(picture) if number % 2 else picture, out / split / "bd"[number % 2] / f"{number}.png"
            )
    return out


def few_of_cifar(data: Path, out: Path, training: int = 300, test: int = 2000) -> Path:
    for split, file, count in ("train", "data_batch_2.bin", training), ("test", "test_batch.bin", test):
        rows = np.fromfile(data / "cifar10" / file, np.uint8, count * CIFAR_ROW).reshape(count, CIFAR_ROW)
        for number, row in enumerate(rows):
            _saved(
                Image.fromarray(row[1:].reshape(3, 32, 32).transpose(1, 2, 0)), out / split / f"{row[0]}/{number}.png"
            )
    return out


def few_roses(flowers: Path, out: Path) -> Path:
    """Tulips and roses, 95 to 5 in training, with all their test photographs."""
    for split in "train", "test":
        tulips, roses = (sorted(flowers.glob(f"{split}/{name}/*")) for name in ("tulips", "roses"))
        for path in (*tulips, *roses[: len(tulips) // 19 if split == "train" else None]):
            (copy := out / path.relative_to(flowers)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
    return out


def run(data: Path, folder: Path, figure: Figure) -> Table:
    flowers = composed.unpacked(data, folder)
    sources: dict[str, list[object]] = {
        "b and d": [letters(flowers, folder / "letters")],
        "300 of CIFAR-10": [few_of_cifar(data, folder / "cifar")],
        "Tulips and roses, 95 to 5": [few_roses(flowers, folder / "roses")],
        "Angles": [composed.compose("angles", flowers, folder / "angles"), "--task", "regression"],
        "20,000 of CIFAR-10": [data / "cifar10"],
    }
    table, minutes = [["Data", "Chosen", "Test macro recall or R²"]], []
    for number, (title, (source, *flags)) in enumerate(sources.items()):
        started, out = time.monotonic(), folder / f"run-{number}"
        choices = cli("train", source, *flags, "--out", out)["choices"]
        minutes.append((time.monotonic() - started) / 60)
        scores = cli("evaluate", out, source)
        score = f"{scores['r2']:.3f}" if flags else f"{scores['macro']['recall']:.1%}"
        table.append([title, "; ".join("{subject}: {choice}".format(**choice) for choice in choices), score])
    axes = figure.subplots()
    axes.barh(list(sources), minutes)
    axes.set(xlabel="minutes to train")
    return table
