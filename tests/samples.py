"""Small inputs, and ways to run the product as a user does."""

import csv
import gzip
import os
import struct
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from cnn_mr.datasets import readers
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import SPLITS
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.workspace import Source, Workspace
from cnn_mr.storage import Local
from tests import program

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "cnn_mr"]

HOSTILE = ["<script>", "=1+1", "[red]a[/b]", "\x1b[2J", '"><img src=x onerror=alert(1)>', "京, $x^$", "-1"]

SMALL_RECIPE = """
layers: [{type: conv, maps: 4, size: 3}, relu, max_pool, {type: dense, units: classes}]
augmentation: {shift: 1}
local_sgd: {warm_start: 20, passes: 1}
stop: {iterations: 4}
"""

# With everything that draws at random or keeps statistics.
DEEP = {
    "layers": [
        {"type": "conv", "channels": 4, "size": 3},
        "batch_norm",
        "relu",
        {"type": "residual", "channels": 6, "stride": 2},
        {"type": "dropout", "rate": 0.2},
        {"type": "dense", "units": "classes"},
    ],
    "augmentation": {"crop": 1, "flip": True, "cutout": 3},
    "loss": {"type": "focal", "alpha": "balanced"},
}

FOR_BARS = {
    "layers": [{"type": "conv", "channels": 4}, "relu", {"type": "dense", "units": "classes"}],
    "local_sgd": {"warm_start": 150, "epochs": 4},
    "stop": {"iterations": 3},
}

BRANCHING = [
    {"type": "conv", "channels": 4, "padding": "same", "id": "stem"},
    {"type": "conv", "channels": 4, "padding": "same", "bias": False},
    "batch_norm",
    {"type": "relu", "id": "branch"},
    {"type": "add", "from": ["stem", "branch", "branch"], "id": "sum"},
    {"type": "concat", "from": ["sum", "input"]},
    "batch_norm",
    "max_pool",
    {"type": "dense", "units": "classes"},
]


def need(condition, reason):
    """What a developer's machine may lack, CI must have."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def table_of(path, **options):
    with Workspace() as workspace:
        return readers.read(Source(workspace.listing(Local(path)), Reading(**options), workspace))


def recipe_with(folder, **fields):
    path = folder / "recipe-under-test.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(SMALL_RECIPE) | fields))
    return path


@cache
def _sample(name):
    return gzip.decompress((ROOT / "data/fashion-mnist" / f"{name}-ubyte.gz").read_bytes())


def fashion(split, count, step=2):
    images = np.frombuffer(_sample(f"{split}-images-idx3"), np.uint8, offset=16).reshape(-1, 28, 28)
    return images[:count, ::step, ::step], np.frombuffer(_sample(f"{split}-labels-idx1"), np.uint8, offset=8)[:count]


def idx(array):
    code = {"|u1": 0x08, ">i4": 0x0C, ">f4": 0x0D}[array.dtype.str]
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def write_idx_folder(folder, **splits):
    folder.mkdir(exist_ok=True)
    for split, (images, labels) in splits.items():
        (folder / f"{split}-images-idx3-ubyte").write_bytes(idx(images))
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(idx(labels))
    return folder


def write_pictures(folder, images, labels):
    """As class folders of PNG files. Returns each one's name within `folder`."""
    names = [f"{label}/{number:04d}.png" for number, label in enumerate(labels)]
    for name, image in zip(names, images, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    return names


def write_photographs(folder, count=48):
    """JPEG files of about 100 to 140 pixels a side, in class folders that are named after their tint."""
    random = np.random.default_rng(0)
    for number in range(count):
        pixels = random.integers(0, 130, (6, 6, 3), np.uint8)
        pixels[..., number % 3] += 125
        path = folder / ("red", "green", "blue")[number % 3] / f"{number:02d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize(random.integers(100, 140, 2).tolist()).save(path)
    return folder


def write_strips(folder, count=120):
    """Texts of one to three letters, each drawn as a bar in a row of its own. Returns the table and the texts."""
    random, rows = np.random.default_rng(0), ["file,text"]
    folder.mkdir(exist_ok=True)
    for number in range(count):
        image, text = random.integers(0, 40, (8, 24), np.uint8), random.integers(0, 3, random.integers(1, 4))
        for place, letter in enumerate(text):
            image[3 * letter :][:2, 8 * place + 2 :][:, :3] = 255
        Image.fromarray(image).save(folder / f"{number:03d}.png")
        rows.append(f"{number:03d}.png,{''.join('0京='[label] for label in text)}")
    (folder / "texts.csv").write_text("\n".join(rows), "utf-8")
    return folder / "texts.csv", [row.partition(",")[2] for row in rows[1:]]


def members(folder, split):
    """For each shard, its samples as (image, class name)."""
    dataset = DataSet.open(Local(folder))
    names = dataset.manifest.inputs.classes
    return [
        [
            (image.tobytes(), names[label])
            for image, label in zip(shard.images(split, 0, 10**6), shard.labels(split), strict=True)
        ]
        for shard in dataset.holding(split)
    ]


def everything(folder, *splits):
    return sorted(sample for split in splits or SPLITS for shard in members(folder, split) for sample in shard)


def pairs(images, labels):
    """What `everything` should give."""
    return sorted((image.tobytes(), str(label)) for image, label in zip(images, labels, strict=True))


def cli(*arguments, cwd=None, **options):
    """With any of `subprocess.run`'s other options, the command gets a new interpreter."""
    arguments = list(map(str, arguments))
    if not options:
        return program.run(arguments, cwd)
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, cwd=cwd, check=False, **options)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def link_installed(folder, *names):
    """Puts these of the tests' own packages into another `site-packages`."""
    folder.mkdir(exist_ok=True)
    for distribution in map(metadata.distribution, names):
        for top in {path.parts[0] for path in distribution.files} - {"..", "__pycache__"}:
            (folder / top).symlink_to(distribution.locate_file(top))


def write_bars(folder, count=240):
    """Pictures with a bar in any of three places. The table has those as tags, and two quantities of the picture."""
    random, rows = np.random.default_rng(0), [["id", "tags", "<b>", "offset", "split"]]
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        has, level = random.random(3) < 0.5, int(random.integers(0, 100))
        image = random.integers(0, 20, (12, 12), np.uint8) + np.uint8(level)
        for place in np.flatnonzero(has):
            image[4 * place + 1 :][:2, 2:10] = 255
        Image.fromarray(image).save(folder / f"images/{number:04d}.png")
        tags = "|".join(np.array(["top bar", "<b>", "=low"])[has])
        rows.append(
            [
                f"{number:04d}",
                tags,
                f"{level / 1000:.4f}".replace(".", ","),
                10**6 + 50 * has.sum(),
                "test" if number < 40 else "train",
            ]
        )
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    return folder / "labels.csv"
