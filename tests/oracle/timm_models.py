"""Narrow models in timm's format, whose weights follow from their names, so that only their shapes are stored."""

import gzip
import json
import math
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

RESULTS = Path(__file__).with_name("timm.json.gz")
LABEL = 3
SETTINGS = {
    "input_size": (3, 64, 64),
    "interpolation": "bicubic",
    "crop_pct": 0.9,
    "mean": (0.5, 0.4, 0.3),
    "std": (0.2, 0.25, 0.3),
}


def uniform(seed, shape):
    """From −1 to 1. NumPy keeps a generator's raw output the same between versions."""
    raw = np.random.PCG64(seed).random_raw(math.prod(shape)) >> np.uint64(40)
    return (raw / 2**23 - 1).astype(np.float32).reshape(shape)


def tensors_of(shapes):
    tensors = {}
    for name, shape in shapes.items():
        values = uniform(zlib.crc32(name.encode()), shape)
        if len(shape) > 1:
            tensors[name] = values * np.float32(math.sqrt(5 / math.prod(shape[1:])))
        elif shape:
            tensors[name] = values / 4 + name.endswith(("weight", "running_var", "gamma"))
        else:
            tensors[name] = np.array(9)
    return tensors


def picture():
    return Image.fromarray((uniform(0, (9, 13, 3)) * 127 + 128).astype(np.uint8)).resize((139, 90), Image.NEAREST)


def projection(array):
    """Its length, and one number that every entry has a part in."""
    return [float(np.linalg.norm(array)), float(array.ravel() @ uniform(1, [array.size]))]


@cache
def results():
    return json.loads(gzip.decompress(RESULTS.read_bytes()))


def write_model(folder, architecture="convnext_tiny", **config):
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors_of(results()[architecture]["shapes"]), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "pretrained_cfg": SETTINGS} | config))
    return folder
