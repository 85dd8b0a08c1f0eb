"""Reads a model as timm stores it: `config.json` and `model.safetensors`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.errors import Error, os_errors
from cnn_mr.graph.ops.op import Array
from cnn_mr.models.importing.families import Network, family_of
from cnn_mr.models.importing.imported import THROUGH_ONNX, Imported, numbered_classes

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
# They say nothing that the weights' shapes do not, or matter only in training.
_HARMLESS_ARGUMENTS = {"num_classes", "in_chans", "drop_rate", "drop_path_rate"}


def read_timm(fetch: Callable[[str], Path], shown: object) -> Imported:
    """`fetch` gives one of its files. The weights are not asked for unless the family is known."""
    config = _config(fetch(CONFIG), shown)
    architecture = str(config.get("architecture") or config.get("model_type") or "unnamed")
    family = family_of(architecture) if "pretrained_cfg" in config else None
    is_altered = set(config.get("model_args") or ()) - _HARMLESS_ARGUMENTS or config.get("global_pool", "avg") != "avg"
    if not family or is_altered:
        raise Error(
            f"{shown} is {'an altered' if family else 'a'} `{architecture}` network, which is not one of the families "
            f"that cnn-mr knows: timm's ResNet, MobileNetV3, EfficientNet and ConvNeXt.\n{THROUGH_ONNX}"
        )
    net = Network(_tensors(fetch(WEIGHTS), shown))
    try:
        family(net)
    except (KeyError, ValueError, ZeroDivisionError) as error:
        raise Error(f"{shown} lacks weights that a {architecture} classifier has ({error}).\n{THROUGH_ONNX}") from error
    for name in net.unused:
        raise Error(f"{shown} has weights that a {architecture} does not, such as {name}.\n{THROUGH_ONNX}")
    try:
        return Imported(net.layers, net.arrays, _inputs(config, net.layers[-1]["units"]))
    except (KeyError, TypeError, ValueError) as error:
        raise Error(
            f"{shown} has a {CONFIG} whose `pretrained_cfg` lacks a size, mean or std, or is damaged."
        ) from error


def _config(path: Path, shown: object) -> dict[str, Any]:
    with os_errors(f"read {path}"):
        content = path.read_bytes()
    try:
        return dict(json.loads(content).items())
    except (ValueError, AttributeError, RecursionError) as error:
        raise Error(f"{shown} has a {CONFIG} that is not a JSON object ({error}).") from error


def _inputs(config: dict[str, Any], outputs: int) -> Inputs:
    settings, names = config["pretrained_cfg"], config.get("label_names")
    mean, deviation = ([255 * float(value) for value in settings[key]] for key in ("mean", "std"))
    if not len(mean) == len(deviation) == settings["input_size"][0] or min(*deviation, *settings["input_size"]) <= 0:
        raise ValueError
    crop = None if settings.get("crop_mode") == "squash" else min(1, settings.get("crop_pct", 0.875))
    is_named = isinstance(names, list) and len(set(map(str, names))) == len(names) == outputs
    return Inputs(
        shape=settings["input_size"],
        mean=tuple(mean),
        deviation=tuple(deviation),
        classes=tuple(map(str, names or ())) if is_named else numbered_classes(outputs),
        resizing=Resizing(crop=crop, filter="bilinear" if settings.get("interpolation") == "bilinear" else "bicubic"),
    )


def _tensors(path: Path, shown: object) -> dict[str, Array]:
    try:
        with os_errors(f"read {path}"):
            stored = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise Error(f"{shown} has a damaged {WEIGHTS} ({error}).\nDownload it again.") from error
    tensors = {}
    for name, tensor in stored:
        if tensor["dtype"] == "BF16":  # NumPy has no such type, but it is the upper half of a float32.
            values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
            tensors[name] = values.reshape(tensor["shape"])
        elif tensor["dtype"] in _FLOATS:
            tensors[name] = np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]]).reshape(tensor["shape"])
    return tensors
