"""What a graph shows of the pictures that it expects: their scale, their channels' order and their resizing."""

import json
from statistics import fmean
from typing import Any

import numpy as np

from cnn_mr.checkpoints.checkpoint import Expectation
from cnn_mr.datasets.resizing import IMAGENET_MEAN, LEAST_SIDE, USUAL_CROP, Resizing
from cnn_mr.errors import Error
from cnn_mr.graph.ops.layer import INPUT
from cnn_mr.graph.ops.op import Array
from cnn_mr.models.importing.conventions import CAFFE_MEAN, CONVENTIONS, reordered
from cnn_mr.models.importing.onnx.file import File, damaged
from cnn_mr.models.importing.onnx.layers import Layer

# No network that is given normalised pixels takes away a mean, or divides by a deviation, as large as this.
_LEAST_FOR_BYTES = 16
# A photograph's pixels have about this mean and deviation.
_USUAL_MEAN, _USUAL_DEVIATION = 115, 60


def in_given_order(
    file: File, layers: list[dict[str, Any]], arrays: dict[str, Array], images: list[Layer], shown: object
) -> tuple[dict[str, Array], Array, Array]:
    """The arrays with any swap of the input's channels folded in, and the weight and the bias that those get."""
    first, given = images[0].arrays, list(range(file.shape[1]))
    is_one = all(np.array_equal(array, first[name]) for image in images for name, array in image.arrays.items())
    if is_one and sorted(first["channel"]) == given and first["weight"].all():
        order = np.argsort(first["channel"]).tolist()
        if folded := arrays if order == given else reordered(layers, arrays, order):
            return folded, first["weight"][order], first["bias"][order]
    raise Error(
        f"{shown} leaves out some of its input's channels, scales them in more than one way, or reorders them "
        "for something other than a convolution.\nExport the network without that step."
    )


def expectation_of(
    file: File, first: dict[str, Any], arrays: dict[str, Array], weight: Array, bias: Array
) -> Expectation:
    """`first` is the network's first layer, which reads weight × input + bias."""
    found = Expectation(convention="raw", weight=tuple(weight.tolist()), bias=tuple(bias.tolist()))
    mean, deviation = -bias / weight, 1 / np.abs(weight)
    if file.is_ours:
        return found.changed(basis="export", reason="cnn-mr exported it")
    if file.takes_bytes:
        return found.changed(reason="it takes bytes")
    if name := _scaled_from(mean.mean(), deviation.mean()):
        given = CONVENTIONS[name]
        is_bgr = len(mean) == 3 and np.allclose(mean[::-1] * given.deviation + given.mean, CAFFE_MEAN, atol=2)
        return found.changed(convention=name, order="bgr" if is_bgr else "rgb", reason="it scales them itself")
    if first["type"] == "batch_norm" and first.get("from", [INPUT]) == [INPUT]:
        mean, variance = arrays[f"{first['id']}/mean"], arrays[f"{first['id']}/variance"]
        divisor = np.sqrt(variance) * deviation / np.maximum(np.abs(arrays[f"{first['id']}/weight"]), 1e-9)
        if not mean.any() and divisor.min() >= _LEAST_FOR_BYTES:  # No pictures have a mean of exactly 0.
            return found.changed(reason="it scales them itself")
        name = _nearest(((mean - bias) / weight).mean(), (np.sqrt(variance) * deviation).mean())
        found = found.changed(
            convention=name, order=CONVENTIONS[name].order, basis="graph" if name == "raw" else "assumption"
        )
        return found.changed(reason="that fits the statistics of its first batch normalisation")
    if file.is_ultralytics:
        return found.changed(convention="unit", reason="Ultralytics exported it")
    if file.is_keras:
        return found.changed(convention="unit", reason="that is usual in Keras", basis="assumption")
    return found.changed(convention="imagenet", reason="that is usual in PyTorch", basis="assumption")


def _scaled_from(mean: float, deviation: float) -> str | None:
    """The convention after which (x − mean) / deviation makes sense.

    torchvision's Inception, which goes from ImageNet's normalisation to another, has a deviation of about 2.
    """
    if max(mean, deviation) >= _LEAST_FOR_BYTES:
        return "raw"
    if np.isclose(mean, -1, atol=0.02):
        return "signed"
    if (0.05 <= mean <= 0.95 and deviation <= 1) or (mean == 0 and deviation < 1 / 100):
        return "unit"
    return None


def _nearest(mean: float, deviation: float) -> str:
    """The convention that gives usual pixels most nearly these statistics."""
    distances = {}
    for name, convention in CONVENTIONS.items():
        usual_mean = (_USUAL_MEAN - fmean(convention.mean)) / fmean(convention.deviation)
        usual = _USUAL_DEVIATION / fmean(convention.deviation)
        distances[name] = abs(mean - usual_mean) / usual + abs(np.log(max(deviation, 1e-9) / usual))
    return min(distances, key=distances.__getitem__)


def resizing_of(file: File, mean: Array, shown: object) -> Resizing | None:
    """As its makers usually resize. `mean` is what the graph takes away from the pixels."""
    is_large = min(file.shape[2:]) >= LEAST_SIDE
    if file.is_ours and "preprocessing" in file.metadata:
        try:
            stated = json.loads(file.metadata["preprocessing"])
            resizing = Resizing(**{key: value for key, value in stated.items() if key in Resizing.model_fields})
        except (ValueError, AttributeError) as error:
            raise damaged(shown, "its `preprocessing` metadata cannot be read") from error
        return None if resizing == Resizing() else resizing
    if file.is_ours:  # Only a network that came from a pretrained one has ImageNet's mean.
        is_pretrained = is_large and len(mean) == 3 and np.allclose(mean, IMAGENET_MEAN)
        return Resizing(crop=USUAL_CROP, filter="bicubic") if is_pretrained else None
    if file.is_ultralytics:
        return Resizing(crop=1)
    return Resizing(crop=USUAL_CROP, is_assumed=True) if is_large and not file.is_keras else Resizing()
