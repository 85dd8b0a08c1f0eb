"""What a graph's output means: probabilities of classes or of tags."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnn_mr.datasets.labels import TAGS
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.errors import Error
from cnn_mr.models.importing.imported import QUANTITIES
from cnn_mr.models.importing.onnx.file import File
from cnn_mr.models.importing.onnx.layers import ENDING, Layer, new_layer


class Scores(NamedTuple):
    """The layer whose outputs the `loss` turns into the file's own, and the `kind` of task."""

    layer: Layer
    kind: str = DEFAULT_KIND
    loss: str = "cross_entropy"


def scores_of(file: File, last: Layer, shown: object) -> Scores:
    if file.ending:
        return Scores(last)
    if last.type == "sigmoid":
        [logits] = last.sources
        is_binary = last.sizes["C"] == 1
        return Scores(_two_classes(logits)) if is_binary else Scores(logits, TAGS, "binary_cross_entropy")
    if file.output == QUANTITIES and file.is_ours:
        raise Error(f"{shown} has lost the metadata that says what its quantities are.\nExport the run again.")
    if last.sizes["C"] == 1:
        raise Error(
            f"{shown} gives one number, which could be a quantity or the score of one of two classes.\n"
            "For two classes, export it with a Sigmoid at its end."
        )
    if last.type == ENDING:
        return Scores(last.sources[0], loss=last.settings["loss"])
    if _shows_a_sigmoid(last):
        raise Error(
            f"{shown} joins, pools or scales the outputs of a Sigmoid, so they are neither scores nor probabilities "
            "that cnn-mr can read.\nExport it with the Sigmoid at its very end."
        )
    return Scores(last)


def _two_classes(logit: Layer) -> Layer:
    """The softmax of −z/2 and z/2 is 1 − sigmoid(z) and sigmoid(z)."""
    if logit.type != "dense":
        logit = new_layer("dense", "", [logit], {"weight": np.ones((1, 1))}, units=1, bias=False)
    arrays = {name: np.concatenate([-array / 2, array / 2]) for name, array in logit.arrays.items()}
    return replace(logit, sizes=logit.sizes | {"C": 2}, settings=logit.settings | {"units": 2}, arrays=arrays)


def _shows_a_sigmoid(last: Layer) -> bool:
    """Whether one reaches the output with no convolution, dense layer or product in between."""
    reached, waiting = {last}, [last]
    while waiting:
        if (layer := waiting.pop()).type == "sigmoid":
            return True
        if layer.type not in ("conv", "dense", "multiply"):
            waiting += set(layer.sources) - reached
            reached.update(layer.sources)
    return False
