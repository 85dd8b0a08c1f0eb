"""Limits a file's nodes, before its functions are spelt out. Forty that each call the next twice stand for 10¹²."""

from collections.abc import Sequence
from functools import cache

import onnx
import onnx.inliner

from cnn_mr.errors import Error

MAX_NODES, MAX_CONNECTIONS, MAX_DEPTH = 10_000, 100_000, 32
# What spelling out the functions may add to the file's own bytes.
MAX_ADDED_BYTES = 2**26
STANDARD_DOMAINS = ("", "ai.onnx")

_Name = tuple[str, str, str]


def too_large(shown: object, cause: str) -> Error:
    return Error(f"{shown} {cause}.\nExport a smaller network, or simplify its graph first.")


def flat_graph(model: onnx.ModelProto, file_bytes: int, shown: object) -> onnx.GraphProto:
    """With each call of a function replaced by the function's nodes."""
    if len(model.graph.node) + len(model.functions) > MAX_NODES:
        raise too_large(shown, f"is past the limit of {MAX_NODES:,} nodes")
    if model.functions:
        _check_functions(model, file_bytes + MAX_ADDED_BYTES, shown)
        model = onnx.inliner.inline_local_functions(model)
    if sum(len(node.input) + len(node.output) for node in model.graph.node) > MAX_CONNECTIONS:
        raise too_large(shown, f"is past the limit of {MAX_CONNECTIONS:,} inputs and outputs of nodes")
    return model.graph


def _name(domain: str, name: str, overload: str) -> _Name:
    return "" if domain in STANDARD_DOMAINS else domain, name, overload


def _check_functions(model: onnx.ModelProto, max_bytes: int, shown: object) -> None:
    functions = {_name(function.domain, function.name, function.overload): function for function in model.functions}
    if len(functions) < len(model.functions):
        raise ValueError("two functions have one name")
    nodes, size, longest_name, largest_attribute = 0, 0, 0, 0
    size_of = cache(lambda name: functions[name].ByteSize())

    def count(body: Sequence[onnx.NodeProto], depth: int) -> None:
        nonlocal nodes, size, longest_name, largest_attribute
        if depth > MAX_DEPTH:
            raise too_large(shown, f"has functions nested past the limit of {MAX_DEPTH} levels")
        for node in body:
            names, name = [*node.input, *node.output], _name(node.domain, node.op_type, node.overload)
            # A function's nodes get copies of its caller's names and attributes.
            references = sum(bool(attribute.ref_attr_name) for attribute in node.attribute)
            nodes, size = nodes + 1, size + len(names) * longest_name + references * largest_attribute
            size += size_of(name) if name in functions else 0
            if nodes > MAX_NODES or size > max_bytes:
                limit = f"{MAX_NODES:,} nodes" if nodes > MAX_NODES else f"{max_bytes:,} bytes"
                raise too_large(shown, f"is past the limit of {limit}, with its functions spelt out")
            attributes = [*node.attribute, *(functions[name].attribute_proto if name in functions else ())]
            if any(attribute.HasField("g") or attribute.graphs for attribute in attributes):
                raise Error(f"{shown} has both functions and a branch or a loop.\nExport it without those.")
            if name in functions:
                longest_name = max([longest_name, *map(len, names)])
                largest_attribute = max([largest_attribute, *(attribute.ByteSize() for attribute in attributes)])
                count(functions[name].node, depth + 1)

    count(model.graph.node, 0)
