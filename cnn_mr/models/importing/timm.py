"""Reads a model as timm stores it: `config.json` and `model.safetensors`."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import safetensors

from cnn_mr.backends.bfloat16 import widened
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.resizing import USUAL_CROP, Resizing
from cnn_mr.errors import Error, os_errors
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.tensors import Shape
from cnn_mr.models import imagenet
from cnn_mr.models.importing.families import Network, family_of, imports_as_onnx
from cnn_mr.models.importing.imported import Imported, numbered_classes

log = logging.getLogger(__name__)

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
# They say nothing that the weights' shapes do not, or matter only in training.
_HARMLESS_ARGUMENTS = {"num_classes", "in_chans", "drop_rate", "drop_path_rate"}
_THROUGH_ONNX = "Export it from PyTorch with torch.onnx.export, and give the .onnx file."
_ANOTHER = "Choose one of those, such as timm/convnext_tiny.fb_in22k_ft_in1k."
_UNALTERED = "Give the network as timm makes it by default, with its head."


def read_timm(fetch: Callable[[str], Path], shown: object) -> Imported:
    """`fetch` gives one of its files. The weights are not asked for unless the family is known."""
    config = _config(fetch(CONFIG), shown)
    architecture = str(config.get("architecture") or config.get("model_type") or "unnamed")
    if not (family := family_of(architecture)):
        raise Error(
            f"{shown} is a `{architecture}` network, which is not one of the families that cnn-mr knows: "
            f"timm's ResNet, MobileNetV3, EfficientNet and ConvNeXt.\n"
            + (_THROUGH_ONNX if imports_as_onnx(architecture) else _ANOTHER)
        )
    arguments = given if isinstance(given := config.get("model_args"), dict) else {}
    for key, value in {"global_pool": config.get("global_pool", "avg"), **arguments}.items():
        if key not in _HARMLESS_ARGUMENTS and (key, value) != ("global_pool", "avg"):
            raise Error(f"{shown} is an altered `{architecture}` network, with {key}={value}.\n{_UNALTERED}")
    net = Network(_tensors(fetch(WEIGHTS), shown))
    try:
        family(net)
    except (KeyError, ValueError, ZeroDivisionError) as error:
        raise Error(f"{shown} lacks weights that a {architecture} classifier has ({error}).\n{_UNALTERED}") from error
    if name := next(iter(net.unused), None):
        raise Error(f"{shown} has weights that a {architecture} does not, such as {name}.\n{_UNALTERED}")
    try:
        return Imported(net.layers, net.arrays, _inputs(config, net, shown))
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


def _inputs(config: dict[str, Any], net: Network, shown: object) -> Inputs:
    """A model that was made with `in_chans` may keep its ancestor's settings, so its weights tell the channels."""
    settings = config["pretrained_cfg"]
    channels, (_, *sides) = net.arrays[f"{net.layers[0]['id']}/weight"].shape[1], settings["input_size"]
    mean, deviation = (_for_each(channels, settings[key]) for key in ("mean", "std"))
    if min(*deviation, *sides) <= 0:
        raise ValueError
    return Inputs(
        shape=Shape(channels, *sides),
        mean=mean,
        deviation=deviation,
        classes=_classes(config, net.layers[-1]["units"], shown),
        resizing=_resizing(settings, shown),
    )


def _for_each(channels: int, shares: Sequence[float]) -> tuple[float, ...]:
    """On a scale to 255. As in timm, another number of values stands for their mean."""
    values = tuple(255 * float(share) for share in shares)
    return values if len(values) == channels else (fmean(values),) * channels


def _classes(config: dict[str, Any], outputs: int, shown: object) -> tuple[str, ...]:
    settings, numbers = config["pretrained_cfg"], numbered_classes(outputs)
    if not (given := config.get("label_names") or settings.get("label_names")):
        # The tag names the data, as in `fb_in22k_ft_in1k`.
        return imagenet.names() if outputs == imagenet.COUNT and "in1k" in str(settings.get("tag")) else numbers
    if isinstance(given, dict) and given.keys() <= set(numbers):  # timm's form for names with gaps.
        given = [given.get(number, number) for number in numbers]
    counts = Counter(names := list(map(str, given)) if isinstance(given, list) else [])
    unique = tuple(name if counts[name] == 1 else f"{name} ({number})" for number, name in enumerate(names))
    if len(set(unique)) == len(unique) == outputs:
        return unique
    log.warning("Numbering the classes of %s, since its label_names are not %d different names.", shown, outputs)
    return numbers


def _resizing(settings: dict[str, Any], shown: object) -> Resizing:
    mode, share = settings.get("crop_mode", "center"), settings.get("crop_pct", USUAL_CROP)
    kind = settings.get("interpolation", "bicubic")
    if not (kind in ("bilinear", "bicubic") and ((mode == "center" and share <= 1) or (mode, share) == ("squash", 1))):
        log.warning("%s asks for a %s %s crop of %s, which cnn-mr only comes close to.", shown, kind, mode, share)
    crop = None if mode == "squash" else min(1, share)
    return Resizing(crop=crop, filter="bilinear" if kind == "bilinear" else "bicubic")


def _tensors(path: Path, shown: object) -> dict[str, Array]:
    try:
        with os_errors(f"read {path}"):
            stored = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise Error(f"{shown} has a damaged {WEIGHTS} ({error}).\nDownload it again.") from error
    tensors = {}
    for name, tensor in stored:
        if tensor["dtype"] == "BF16":
            tensors[name] = widened(np.frombuffer(tensor["data"], "<u2")).reshape(tensor["shape"])
        elif tensor["dtype"] in _FLOATS:
            tensors[name] = np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]]).reshape(tensor["shape"])
    return tensors
