"""An image classifier in an ONNX file, as a recipe's layers and their arrays.

`file` reads the `nodes`, and `translation` goes through them in order. It has `folding` compute what is constant,
within a `budget`, and `patterns` and `operators` turn the rest into `layers`, which `recipe` then names and lists.
`pixels` finds what the graph expects of its input, and `scores` what its output means.
"""

import ast
import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from cnn_mr.checkpoints.checkpoint import Thresholds
from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.levels import Levels
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.errors import Error
from cnn_mr.graph.losses import AnyLoss, Loss
from cnn_mr.graph.tensors import Shape
from cnn_mr.models.importing.conventions import CONVENTIONS, normalised, reordered
from cnn_mr.models.importing.imported import Imported, numbered_classes
from cnn_mr.models.importing.onnx.file import Ending, File, damaged, read_file
from cnn_mr.models.importing.onnx.pixels import expectation_of, in_given_order, resizing_of
from cnn_mr.models.importing.onnx.recipe import as_recipe
from cnn_mr.models.importing.onnx.scores import scores_of
from cnn_mr.models.importing.onnx.translation import translate
from cnn_mr.tasks import task_class
from cnn_mr.tasks.thresholds import USUAL

log = logging.getLogger(__name__)

# Of Ultralytics' `names`, which Python's parser reads.
_LONGEST_NAMES = 2**20


def read_onnx(path: Path, shown: object) -> Imported:
    """`shown` is what messages call the file."""
    file = read_file(path, shown)
    last, kind, loss = scores_of(file, translate(file, shown), shown)
    layers, arrays, images = as_recipe(last, keep_names=file.is_ours)
    if not arrays:
        raise Error(f"{shown} has no weights.\nExport a trained classifier, with its parameters.")
    if not file.states_size:
        log.info(
            "%s leaves its size open, so it is given %d×%d. For another, export it with that.", shown, *file.shape[2:]
        )
    arrays, weight, bias = in_given_order(file, layers, arrays, images, shown)
    expectation = expectation_of(file, layers[0], arrays, weight, bias)
    if expectation.order == "bgr":
        swapped = reordered(layers, arrays, [2, 1, 0]) if len(weight) == 3 else None
        arrays, expectation = (swapped, expectation) if swapped else (arrays, expectation.changed(order="rgb"))
    classes = _classes(file, last.sizes["C"])
    inputs = Inputs(
        kind=kind,
        shape=Shape(*file.shape[1:]),
        mean=(),
        deviation=(),
        classes=classes or numbered_classes(last.sizes["C"]),
        resizing=resizing_of(file, -bias / weight, shown),
    )
    inputs = normalised(inputs, CONVENTIONS[expectation.convention], expectation)
    is_whole = file.is_ours and classes
    imported = Imported(layers, arrays, inputs, loss, expectation=None if is_whole else expectation)
    return _as_ours(file, imported, shown) if file.is_ours else imported


def _as_ours(file: File, imported: Imported, shown: object) -> Imported:
    """With the task, the levels, the loss and the reading of its outputs that its metadata gives."""
    try:
        levels = Levels.of_described(json.loads(file.metadata.get("preprocessing", "{}")))
        imported = imported._replace(inputs=Inputs(**imported.inputs.fields() | {"levels": levels}))
        if file.ending:
            imported = _with_ending(imported, file.ending, file.metadata)
        return _with_loss(imported, file.metadata["loss"]) if "loss" in file.metadata else imported
    except (ValueError, KeyError, Error) as error:
        raise damaged(shown, "its metadata cannot be read") from error


def _with_ending(imported: Imported, ending: Ending, metadata: dict[str, str]) -> Imported:
    inputs = Inputs(**imported.inputs.fields() | {"kind": metadata["kind"], "units": ending.units})
    temperature = TypeAdapter(Annotated[FiniteFloat, Field(gt=0)]).validate_json(metadata["temperature"])
    thresholds = TypeAdapter(Thresholds).validate_json(metadata.get("thresholds", "[]"))
    for kind, each in ((VALUES, inputs.units), (DEFAULT_KIND, ending.shifts), (TAGS, thresholds)):
        if (each or kind == inputs.kind == VALUES) and (kind, len(each)) != (inputs.kind, len(inputs.classes)):
            raise ValueError
    return imported._replace(
        inputs=inputs,
        loss=imported.loss if inputs.kind == DEFAULT_KIND else ending.loss,
        temperature=temperature,
        shifts=ending.shifts,
        thresholds=() if set(thresholds) == {USUAL} else thresholds,
    )


def _with_loss(imported: Imported, stored: str) -> Imported:
    """Its settings, such as label smoothing, change no probability, but they do the loss that `evaluate` gives."""
    loss: Loss = TypeAdapter(AnyLoss).validate_json(stored)
    if loss.user_modules() or loss.target != task_class(imported.inputs.kind).default_loss.target:
        raise ValueError
    return imported._replace(loss=loss.resolved(dict.fromkeys(imported.inputs.classes, 1)).fields())


def _classes(file: File, count: int) -> tuple[str, ...]:
    """None of them, unless the file names each."""
    names: tuple[str, ...] = ()
    with suppress(ValidationError):
        names = tuple(map(str, TypeAdapter(list[str | int]).validate_json(file.metadata.get("classes", ""))))
    if file.is_ultralytics:
        with suppress(ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError):
            numbered = ast.literal_eval(file.metadata["names"][:_LONGEST_NAMES])
            names = tuple(str(numbered[number]) for number in range(count))
    return names if len(names) == len(set(names)) == count else ()
