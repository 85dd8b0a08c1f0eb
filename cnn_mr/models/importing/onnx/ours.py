"""Recognises our own exports. A tool that rewrites a file may drop its metadata, but leaves the nodes' names."""

import json

import onnx
from onnx import numpy_helper

from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.models.importing.imported import FIRST_NODE, LAST_NODE, PROBABILITIES, READOUT

# The operators after the last layer, where they are more than a softmax, and the kind of task and the loss they mean.
_ENDINGS = {
    ("Reshape", "Div", "Softmax"): (DEFAULT_KIND, "cross_entropy"),
    ("Reshape", "Add", "Softmax"): (DEFAULT_KIND, "cross_entropy"),
    ("Reshape", "Add", "Div", "Softmax"): (DEFAULT_KIND, "cross_entropy"),
    ("Reshape", "Sigmoid"): (TAGS, "binary_cross_entropy"),
    ("Reshape", "Div", "Sigmoid"): (TAGS, "binary_cross_entropy"),
    ("Reshape", "Mul", "Add"): (VALUES, "huber"),
}


def is_our_export(model: onnx.ModelProto) -> bool:
    first = [(node.op_type, node.name.partition("/")[0]) for node in model.graph.node[:2]]
    has_our_names = first == [("Sub", "input"), ("Div", "input")] and model.graph.node[1].name == "input/1"
    return model.producer_name == "cnn-mr" or has_our_names


def gives_masks(model: onnx.ModelProto) -> bool:
    """Of one of our exports."""
    return len(model.graph.output[0].type.tensor_type.shape.dim) == 4


def implied_metadata(graph: onnx.GraphProto) -> dict[str, str]:
    """All that an export's nodes still show of it, which is all but the classes' names."""
    first = graph.node[0].name if graph.node else ""
    metadata = {"preprocessing": first.removeprefix(FIRST_NODE)} if first.startswith(FIRST_NODE) else {}
    last = [node for node in graph.node[-4:] if node.name.startswith(f"{PROBABILITIES}/")]
    if last and last[-1].name.startswith(LAST_NODE):
        reading = json.loads(last[-1].name.removeprefix(LAST_NODE))
        metadata |= {key: json.dumps(value) for key, value in reading.items()}
    if not (ending := _ENDINGS.get(tuple(node.op_type for node in last))):
        return metadata
    operators = {node.input[1]: node.op_type for node in last[1:] if node.input[1:]}
    stored = (tensor for tensor in graph.initializer if tensor.name in operators and not tensor.external_data)
    constants = {operators[tensor.name]: numpy_helper.to_array(tensor).ravel().tolist() for tensor in stored}
    if len(constants) < len(operators):
        return metadata
    (kind, loss), [temperature] = ending, constants.get("Div", [1])
    added = constants.get("Add", [])
    units, shifts = (list(zip(added, constants["Mul"], strict=True)), []) if kind == VALUES else ([], added)
    readout = {"scores": last[0].output[0], "loss": loss, "units": units, "shifts": shifts}
    return metadata | {"kind": kind, "temperature": json.dumps(temperature), READOUT: json.dumps(readout)}
