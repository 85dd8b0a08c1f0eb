"""An image classifier in an ONNX file, as a recipe's layers and their arrays.

`file` reads the `nodes`, and `translation` goes through them in order. It has `folding` compute what is constant,
within a `budget`, and `patterns` and `operators` turn the rest into `layers`, which `recipe` then names and lists.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from cnn_mr.datasets.labels import VALUES
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.resizing import IMAGENET_DEVIATION, IMAGENET_MEAN, Resizing
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.errors import Error
from cnn_mr.graph.tensors import Shape
from cnn_mr.models.importing.imported import Imported, numbered_classes
from cnn_mr.models.importing.onnx.file import File, damaged, read_file
from cnn_mr.models.importing.onnx.layers import ENDING, Layer
from cnn_mr.models.importing.onnx.recipe import as_recipe
from cnn_mr.models.importing.onnx.translation import translate


def read_onnx(path: Path, shown: object) -> Imported:
    """`shown` is what messages call the file."""
    file = read_file(path, shown)
    last, loss = translate(file, shown), "cross_entropy"
    if last.type == ENDING:
        [last], loss = last.sources, last.settings["loss"]
    layers, arrays, images = as_recipe(last, keep_names=file.is_ours)
    if not arrays:
        raise Error(f"{shown} has no weights.\nExport a trained classifier, with its parameters.")
    mean, deviation = _normalisation(file, images, shown)
    classes, resizing = _classes(file, last.sizes["C"]), _resizing(file, shown)
    inputs = Inputs(shape=Shape(*file.shape[1:]), mean=mean, deviation=deviation, classes=classes, resizing=resizing)
    imported = Imported(layers, arrays, inputs, loss)
    return _as_ours(file, imported, shown) if file.is_ours else imported


def _as_ours(file: File, imported: Imported, shown: object) -> Imported:
    """With the task, the temperature and the bits that its metadata gives."""
    try:
        fields = imported.inputs.fields() | {"bits": json.loads(file.metadata.get("preprocessing", "{}")).get("bits")}
        if not (ending := file.ending):
            return imported._replace(inputs=Inputs(**fields))
        inputs = Inputs(**fields | {"kind": file.metadata["kind"], "units": ending.units})
        if len(inputs.units) != (len(inputs.classes) if inputs.kind == VALUES else 0):
            raise ValueError
        temperature = TypeAdapter(Annotated[FiniteFloat, Field(gt=0)]).validate_json(file.metadata["temperature"])
    except (ValueError, KeyError) as error:
        raise damaged(shown, "its metadata cannot be read") from error
    loss = imported.loss if inputs.kind == DEFAULT_KIND else ending.loss
    return imported._replace(inputs=inputs, loss=loss, temperature=temperature)


def _normalisation(file: File, images: list[Layer], shown: object) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """What the file expects of its caller, followed by what it does to its input itself."""
    channels = file.shape[1]
    first = images[0].arrays
    channel, weight, bias = first["channel"], first["weight"], first["bias"]
    is_one = all(np.array_equal(array, first[name]) for image in images for name, array in image.arrays.items())
    if not (is_one and np.array_equal(channel, range(channels)) and weight.all()):
        raise Error(
            f"{shown} reorders or leaves out its input's channels, or scales them in more than one way.\n"
            "Export the network without that step, so that it takes RGB or grey pictures."
        )
    mean, deviation = np.array([[0], [1]] if file.is_ours else [IMAGENET_MEAN, IMAGENET_DEVIATION])
    if channels == 1:
        mean, deviation = mean.mean(), deviation.mean()
    return tuple((mean - bias * deviation / weight).tolist()), tuple((deviation / weight).tolist())


def _classes(file: File, count: int) -> tuple[str, ...]:
    with suppress(ValidationError):
        names = tuple(map(str, TypeAdapter(list[str | int]).validate_json(file.metadata.get("classes", ""))))
        if len(names) == len(set(names)) == count:
            return names
    return numbered_classes(count)


def _resizing(file: File, shown: object) -> Resizing | None:
    if not file.is_ours:
        return Resizing(crop=0.875, filter="bilinear")
    try:
        stated = json.loads(file.metadata.get("preprocessing", "{}"))
        resizing = Resizing(**{key: value for key, value in stated.items() if key in Resizing.model_fields})
    except (ValueError, AttributeError) as error:
        raise damaged(shown, "its `preprocessing` metadata cannot be read") from error
    return None if resizing == Resizing() else resizing
