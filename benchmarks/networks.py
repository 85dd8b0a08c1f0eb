"""The networks that are measured, and their data."""

import gzip
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray
from pydantic import TypeAdapter

import cnn_mr
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import CrossEntropy
from cnn_mr.graph.ops import AnyLayer
from cnn_mr.graph.plan import Plan
from cnn_mr.graph.tensors import Shape
from cnn_mr.training.recipe_file import BUILT_IN

Samples = tuple[NDArray[np.uint8], NDArray[np.uint8]]


def _conv(channels: int) -> list[Any]:
    return [{"type": "conv", "channels": channels, "size": 3, "padding": "same"}, "relu"]


def _head(units: int) -> list[Any]:
    return [{"type": "dense", "units": units}, "relu", {"type": "dense", "units": "classes"}]


def _layers_of(recipe: str) -> list[Any]:
    return list(yaml.safe_load(BUILT_IN[recipe].read_bytes())["layers"])


def mnist(data: Path, split: str = "train") -> Samples:
    images, labels = (
        gzip.decompress(next(data.glob(f"mnist/{split}-{part}-*")).read_bytes()) for part in ("images", "labels")
    )
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def cifar(data: Path) -> Samples:
    files = sorted(data.glob("cifar10/data_batch_*.bin"))
    records = np.concatenate([np.fromfile(path, np.uint8) for path in files]).reshape(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]


def prepared(samples: Samples, folder: Path, shards: int, **options: Any) -> Path:
    source = folder.with_name(f"{folder.name}-idx")
    source.mkdir()
    for name, array in zip(("images", "labels"), samples, strict=True):
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (source / f"train-{name}-idx").write_bytes(header + array.tobytes())
    cnn_mr.prepare(source, folder, shards=shards, **options)
    return folder


@dataclass(frozen=True)
class Case:
    name: str
    layers: list[Any]
    shape: tuple[int, int, int]
    shards: int
    limit: int | None = None

    def samples(self, data: Path) -> Samples:
        if self.shape[0] == 3:
            images, labels = cifar(data)
            rows = np.arange(self.limit or len(labels)) % len(labels)  # For speed, images may as well repeat.
            return images[rows], labels[rows]
        images, labels = mnist(data)
        margin = (28 - self.shape[1]) // 2
        return images[: self.limit, margin : 28 - margin, margin : 28 - margin], labels[: self.limit]

    def plan(self) -> Plan:
        graph = Graph(TypeAdapter(list[AnyLayer]).validate_python(self.layers), Shape(*self.shape), classes=10)
        return Plan(graph, CrossEntropy(), batch=32, steps=1)

    def recipe(self, folder: Path) -> Path:
        path = folder / "recipe.yaml"
        path.write_text(
            yaml.safe_dump(
                {"layers": self.layers, "augmentation": {"shift": 2}, "local_sgd": {"warm_start": 1, "epochs": 1}}
            )
        )
        return path


CASES = [
    Case("LeNet-5", _layers_of("lenet5"), (1, 28, 28), 8),
    Case("16-32 on 20×20", [*_conv(16), "max_pool", *_conv(32), "max_pool", *_head(128)], (1, 20, 20), 8),
    Case(
        "32-64-128 on CIFAR-10",
        [layer for channels in (32, 64, 128) for layer in (*_conv(channels), *_conv(channels), "max_pool")]
        + _head(128),
        (3, 32, 32),
        2,
        limit=4000,
    ),
]

NORMALISED_CASES = [
    Case("vgg-small on MNIST", _layers_of("vgg-small"), (1, 28, 28), 2, limit=8000),
    Case("resnet on CIFAR-10", _layers_of("resnet"), (3, 32, 32), 2, limit=4000),
]
