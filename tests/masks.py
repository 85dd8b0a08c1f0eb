"""Scenes of coloured shapes with their masks, and a network that learns them in a second."""

import numpy as np
from PIL import Image

CLASSES = ("ground", "red", "blue")
COLOURS = np.array([[90, 120, 90], [210, 60, 50], [50, 70, 220]])
TINY = {
    "layers": [
        {"type": "conv", "channels": 8, "stride": 2, "padding": 1},
        "relu",
        {"type": "conv", "size": 1, "channels": "classes"},
    ],
    "augmentation": {"per_tile": 8, "flip": True},
    "local_sgd": {"inner": {"learning_rate": 0.03}, "warm_up": 0, "first_layer": 1},
    "stop": {"iterations": 2},
}


def scene(seed, height=48, width=64):
    """As [row][column][channel], and its mask."""
    rng, mask = np.random.default_rng(seed), np.zeros((height, width), np.uint8)
    for number in range(max(2, height * width // 1500)):
        top, left = rng.integers(height - 12), rng.integers(width - 12)
        mask[top : top + rng.integers(12, 24), left : left + rng.integers(12, 24)] = 1 + number % 2
    return (COLOURS[mask] + rng.integers(-30, 30, (height, width, 3))).astype(np.uint8), mask


def write_scenes(folder, seeds, **size):
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        for name, values in zip(("images", "masks"), scene(seed, **size), strict=True):
            Image.fromarray(values).save(folder / name / f"{seed}.png")
    return folder


def write_source(folder):
    """With splits of its own."""
    for split, seeds in {"train": range(24), "val": range(100, 106), "test": range(200, 208)}.items():
        write_scenes(folder / split, seeds)
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    return folder
