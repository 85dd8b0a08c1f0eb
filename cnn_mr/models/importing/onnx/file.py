"""Reads an ONNX file: its input, its weights and the nodes that its first output needs."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, helper, numpy_helper
from pydantic import BaseModel, FiniteFloat, PositiveFloat

from cnn_mr.datasets.source import MAX_IMAGE_VALUES
from cnn_mr.errors import Error, os_errors
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.tensors import Shape
from cnn_mr.models.importing.imported import READOUT
from cnn_mr.models.importing.onnx.budget import Budget
from cnn_mr.models.importing.onnx.nodes import STANDARD_DOMAINS, flat_graph
from cnn_mr.models.importing.onnx.ours import gives_masks, implied_metadata, is_our_export

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
OLDEST_OPSET = 7
MAX_CHANNELS = 2**20
# For the sides that a file leaves open. A batch of two shows which axis is the batch's, which one of one would not.
USUAL_SHAPE = 2, 3, 224, 224
# An operand that stands for an attribute has at most two values for each of NumPy's 64 axes.
MOST_SETTINGS = 128
# Of the text in which a module's name is looked for.
_LONGEST_NAME = 2000
_SMALLER = "Export it for smaller pictures."


class Ending(BaseModel, extra="forbid"):
    """`scores` names the last layer's output. What follows is left out, and made again from the rest."""

    scores: str
    loss: str
    units: tuple[tuple[FiniteFloat, PositiveFloat], ...]
    shifts: tuple[FiniteFloat, ...] = ()


@dataclass
class Node:
    """`module` is what its source called it, if the file says. `operands` are its inputs' values, once known."""

    proto: onnx.NodeProto
    opset: int
    is_ours: bool
    module: str
    operands: list[Any] = field(default_factory=list)

    @property
    def operator(self) -> str:
        return f"{self.proto.domain}.{self.proto.op_type}".removeprefix(".")

    def __str__(self) -> str:
        return f"{_printable(self.operator)} (node `{_printable(self.proto.name or self.proto.output[0])}`)"

    def get(self, attribute: str, default: Any = None, operand: int | None = None) -> Any:
        """Later opsets have made an `operand` of many an attribute."""
        if operand is not None and operand < len(self.operands) and self.operands[operand] is not None:
            if math.prod(max(1, side) for side in self.operands[operand].shape) > MOST_SETTINGS:
                raise ValueError(attribute)
            return self.operands[operand].tolist()
        values = (helper.get_attribute_value(given) for given in self.proto.attribute if given.name == attribute)
        value = next(values, default)
        return value.decode() if isinstance(value, bytes) else value


class File(NamedTuple):
    """`shape` is the input's batch, channels, height and width, and `axes` spells the order in which it has them."""

    nodes: list[Node]
    constants: dict[str, Array]
    input: str
    shape: tuple[int, ...]
    axes: str
    takes_bytes: bool
    states_size: bool
    output: str
    metadata: dict[str, str]
    producer: str
    is_ours: bool
    ending: Ending | None
    budget: Budget

    @property
    def is_keras(self) -> bool:
        return self.axes != "NCHW" or self.producer in ("tf2onnx", "keras2onnx")

    @property
    def is_ultralytics(self) -> bool:
        return self.metadata.get("author") == "Ultralytics"


def damaged(shown: object, cause: str) -> Error:
    return Error(f"{shown} is damaged, or is not an ONNX file ({cause}).\nCopy or export it again.")


def read_file(path: Path, shown: object) -> File:
    with os_errors(f"read {shown}"):
        content = path.read_bytes()
    try:
        return _parsed(onnx.load_model_from_string(content), len(content), path.parent, shown)
    except Error:
        raise
    except Exception as error:  # Protobuf, NumPy and onnx's C++ each have their own.
        raise damaged(shown, "it cannot be decoded") from error


def _parsed(model: onnx.ModelProto, size: int, folder: Path, shown: object) -> File:
    opset = max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=0)
    if not (opset and model.graph.output):
        raise damaged(shown, "it has no complete network")
    if opset < OLDEST_OPSET:
        raise Error(f"{shown} uses ONNX's opset {opset}, which is too old.\nExport it with opset 11 or later.")
    graph = flat_graph(model, size, shown)
    is_ours, metadata = is_our_export(model), {entry.key: entry.value for entry in model.metadata_props}
    if is_ours and gives_masks(model):
        raise Error(f"{shown} is an export for masks, which only an ONNX runtime can use.\nGive its run instead.")
    if is_ours:
        metadata = implied_metadata(graph) | metadata
    ending = Ending.model_validate_json(metadata[READOUT]) if is_ours and READOUT in metadata else None
    output = ending.scores if ending else graph.output[0].name
    needed, nodes = {output}, []
    for proto in reversed(graph.node):
        if not needed.isdisjoint(proto.output):
            needed.update(filter(None, proto.input))
            proto.domain = "" if proto.domain in STANDARD_DOMAINS else proto.domain
            module = proto.name.partition("/")[0] if is_ours else _module(proto)
            nodes.append(Node(proto, opset, is_ours, module[-_LONGEST_NAME:]))
    initializers = [tensor for tensor in graph.initializer if tensor.name in needed]
    attributes = [attribute.t for node in nodes for attribute in node.proto.attribute if attribute.t.external_data]
    budget = Budget(size + _external_bytes([*initializers, *attributes], folder), shown)
    constants = {tensor.name: _array(tensor, folder, budget, shown) for tensor in initializers}
    for tensor in attributes:
        tensor.CopyFrom(numpy_helper.from_array(_array(tensor, folder, budget, shown)))
    inputs = [value for value in graph.input if value.name not in constants and value.name in needed]
    if len(inputs) != 1:
        raise Error(f"{shown} takes {len(inputs)} inputs.\nExport a classifier of pictures, with its parameters.")
    axes, sides = _sides(inputs[0], is_ours, shown)
    shape = tuple(side or usual for side, usual in zip(sides, USUAL_SHAPE, strict=True))
    if math.prod(shape[1:]) > MAX_IMAGE_VALUES or shape[1] > MAX_CHANNELS:
        limits = f"{MAX_IMAGE_VALUES:,} values or {MAX_CHANNELS:,} channels"
        raise Error(f"{shown} takes pictures of {Shape(*shape[1:])}, past the limit of {limits}.\n{_SMALLER}")
    given = inputs[0].name, shape, axes, inputs[0].type.tensor_type.elem_type == TensorProto.UINT8, all(sides[2:])
    return File(nodes[::-1], constants, *given, output, metadata, model.producer_name, is_ours, ending, budget)


def _external_bytes(tensors: Sequence[onnx.TensorProto], folder: Path) -> int:
    """Each file counts once, however its name is spelt."""
    sizes = {}
    for location in {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}:
        with suppress(OSError, ValueError):  # `_array` explains it.
            status = (folder / location).stat()
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def _array(tensor: onnx.TensorProto, folder: Path, budget: Budget, shown: object) -> Array:
    try:
        array = numpy_helper.to_array(tensor, str(folder))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        if locations := [entry.value for entry in tensor.external_data if entry.key == "location"]:
            raise Error(
                f"{shown} keeps its weights in {_printable(locations[0])}, "
                "which is missing, cut short or unreadable.\n"
                "Copy that file, and not a link to it, into the same folder."
            ) from error
        raise
    budget.make(array.nbytes, f"tensor `{_printable(tensor.name)}`")  # Many may share one stretch of a file.
    return array


def _sides(given: onnx.ValueInfoProto, is_ours: bool, shown: object) -> tuple[str, list[int]]:
    """The order of its axes, and its batch, channels, height and width. Those that are left open are zero."""
    tensor = given.type.tensor_type
    sides, axes = [max(side.dim_value, 0) for side in tensor.shape.dim], ""
    if len(sides) == 4 and (is_ours or sides[1] in (1, 3) or (not sides[1] and sides[3] not in (1, 3))):
        axes = "NCHW"
    elif len(sides) == 4 and sides[3] in (1, 3):
        axes = "NHWC"
    elif len(sides) == 3 and sides[0] <= 1 and min(sides[1:]) > 3:
        axes = "NHW"
    if not axes or tensor.elem_type not in (*FLOATS, TensorProto.UINT8):
        kind, stated = TensorProto.DataType.Name(tensor.elem_type).lower(), [side or "?" for side in sides]
        raise Error(
            f"{shown} takes {kind} values of shape [{', '.join(map(str, stated))}].\n"
            "cnn-mr needs floats or bytes of shape [batch, channels, height, width], or with the channels last, "
            "and 1 or 3 channels."
        )
    return axes, [sides[axes.index(axis)] if axis in axes else 1 for axis in "NCHW"]


def _module(node: onnx.NodeProto) -> str:
    """The name in PyTorch of the module that made the node."""
    weights = [name.removesuffix(".weight") for name in node.input[1:2] if name.endswith(".weight")]
    # A convolution that has absorbed a batch normalisation is given that one's scope.
    if weights and node.op_type == "Conv":
        return str(weights[0])
    if scopes := [entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"]:
        return str(["", *re.findall(r"'([^']*)'", scopes[0])[:-1]][-1])
    # In `/layer1/layer1.0/conv1/Conv`, a numbered module repeats its parent's name.
    parts: list[str] = []
    for part in filter(None, node.name[-_LONGEST_NAME:].split("/")[:-1]):
        parts[-1:] = [part] if parts and part.startswith(f"{parts[-1]}.") else [*parts[-1:], part]
    return ".".join(parts or weights)


def _printable(name: object) -> str:
    return "".join(filter(str.isprintable, str(name)))[-100:]
