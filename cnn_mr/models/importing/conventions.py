"""The usual ways in which a caller scales pixels for a network. An ONNX file does not say which one it expects."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnn_mr.checkpoints.checkpoint import Expectation, Order
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.resizing import IMAGENET_DEVIATION, IMAGENET_MEAN
from cnn_mr.graph.ops.layer import INPUT
from cnn_mr.graph.ops.op import Array

CAFFE_MEAN = 123.68, 116.779, 103.939


class Convention(NamedTuple):
    """The network is given (pixel − mean) / deviation. Those are of red, green and blue, whatever the `order`."""

    meaning: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    order: Order = "rgb"


# The commoner come first, and win where a measurement cannot tell them apart.
CONVENTIONS = {
    "imagenet": Convention("ImageNet's normalisation", IMAGENET_MEAN, IMAGENET_DEVIATION),
    "unit": Convention("values from 0 to 1", (0.0,), (255.0,)),
    "signed": Convention("values from -1 to 1", (127.5,), (127.5,)),
    "caffe": Convention("blue, green and red, less Caffe's means", CAFFE_MEAN, (1.0,), "bgr"),
    "raw": Convention("values from 0 to 255", (0.0,), (1.0,)),
}


def normalised(inputs: Inputs, convention: Convention, expectation: Expectation) -> Inputs:
    """With the convention, followed by what the file does to its input itself."""
    mean, deviation = np.array(convention.mean), np.array(convention.deviation)
    weight, bias = np.array([expectation.weight, expectation.bias])[:, :: -1 if expectation.order == "bgr" else 1]
    if len(weight) == 1:
        mean, deviation = mean.mean(), deviation.mean()
    mean, deviation = mean - bias * deviation / weight, deviation / weight
    return inputs.changed(mean=tuple(mean.tolist()), deviation=tuple(deviation.tolist()))


def reordered(
    layers: Sequence[Mapping[str, Any]], arrays: Mapping[str, Array], order: Sequence[int]
) -> dict[str, Array] | None:
    """The arrays of a network whose channel c is what was channel `order[c]`. None if no such arrays would do."""
    changed, unmixed, previous = dict(arrays), {INPUT}, INPUT
    for layer in layers:
        name, sources = layer["id"], layer.get("from", [previous])
        previous = name
        if unmixed.isdisjoint(sources):
            continue
        if layer["type"] in ("conv", "dense") and layer.get("groups", 1) == 1:
            weight = arrays[f"{name}/weight"]
            changed[f"{name}/weight"] = weight.reshape(len(weight), len(order), -1)[:, order].reshape(weight.shape)
        elif layer["type"] in ("batch_norm", "scale", "max_pool", "average_pool", "global_average_pool", "dropout"):
            changed |= {key: array[list(order)] for key, array in arrays.items() if key.startswith(f"{name}/")}
            unmixed.add(name)
        else:
            return None
    return changed
