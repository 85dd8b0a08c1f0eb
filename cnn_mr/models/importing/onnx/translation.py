"""Goes through a file's nodes in order, and finds what each one's output is: a constant, or a layer's output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from cnn_mr.errors import Error
from cnn_mr.models.importing.onnx.budget import Budget
from cnn_mr.models.importing.onnx.file import USUAL_SHAPE, File, Node, damaged
from cnn_mr.models.importing.onnx.folding import BLIND, VALUES_MADE, folded
from cnn_mr.models.importing.onnx.layers import (
    MISFIT,
    NOT_FINITE,
    Layer,
    Padded,
    Refusal,
    Tensor,
    picture,
    require,
    tensor,
)
from cnn_mr.models.importing.onnx.operators import OPERATORS
from cnn_mr.models.importing.onnx.patterns import PARTS, fused
from cnn_mr.models.importing.onnx.windows import READ_PADDED

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_ADVICE = "Change or remove that part of the network, and export it again."


def translate(file: File, shown: object) -> Layer:
    """The layer that gives the file's output."""
    _check_operators(file, shown)
    values: dict[str, Any] = {**file.constants, file.input: picture(file.shape).output(file.axes), "": None}
    makers: dict[str, Node] = {}
    for node in file.nodes:
        if not all(name in values for name in node.proto.input):
            raise _refused(file, shown, node, "reads a value that no layer gives")
        node.operands, makers[node.proto.output[0]] = [values[name] for name in node.proto.input], node
        # An error is kept as the node's value, because a pattern may yet explain the node as a part of a layer.
        try:
            with np.errstate(all="ignore"):
                outputs = zip(node.proto.output, _outputs(node, makers, file.budget), strict=False)
                values |= {name: value for name, value in outputs if name}
        except Error as error:
            values |= dict.fromkeys(filter(None, node.proto.output), error)
        except Exception as error:  # A damaged node can fail in any way, here or in onnx's evaluator.
            cause = str(error) if isinstance(error, Refusal) else MISFIT
            values |= dict.fromkeys(filter(None, node.proto.output), _refused(file, shown, node, cause))
    output = values.get(file.output)
    return output.layer if file.ending and isinstance(output, Tensor) else _scores(output, shown)


def _refused(file: File, shown: object, node: Node, cause: str) -> Error:
    advice = "Export the network from before its training diverged." if cause == NOT_FINITE else _ADVICE
    if cause.startswith(MISFIT) and not file.states_size:
        advice = f"Export it with a fixed height and width. Without those, they are taken to be {USUAL_SHAPE[-1]}."
    return Error(f"{shown} cannot be imported: its {node} {cause}.\n{advice}")


def _check_operators(file: File, shown: object) -> None:
    varying, unknown = {file.input}, dict[str, Node]()
    for node in file.nodes:
        if varies := not varying.isdisjoint(node.proto.input[: BLIND.get(node.operator)]):
            varying.update(node.proto.output)
        if node.operator == "Attention" or (node.operator == "MatMul" and varying.issuperset(node.proto.input)):
            raise Error(
                f"{shown} uses attention, as transformers do, in its {node}. cnn-mr has no such layer.\n"
                "Choose a convolutional network."
            )
        is_known = node.operator in OPERATORS or node.operator in PARTS
        if not (is_known if varies else node.operator in VALUES_MADE):
            unknown.setdefault(node.operator, node)
    if unknown:
        kinds = list(map(str, unknown.values()))
        listed = ", ".join(kinds[:3] + [kind.partition(" ")[0] for kind in kinds[3:20]])
        is_random = any(operator.startswith(_RANDOM) for operator in unknown)
        raise Error(
            f"{shown} uses {'operators' if kinds[1:] else 'an operator'} that cnn-mr cannot import: {listed}.\n"
            + ("Call eval() on the network, and export it again." if is_random else _ADVICE)
        )
    context = onnx.checker.C.CheckerContext()
    for node in file.nodes:
        try:
            context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": node.opset}
            onnx.checker.check_node(node.proto, context)
        except (onnx.checker.ValidationError, ValueError, TypeError) as error:
            raise damaged(shown, f"its {node} is not valid in opset {node.opset}") from error


def _outputs(node: Node, makers: dict[str, Node], budget: Budget) -> list[Any]:
    if layer := fused(node, makers):
        return [layer]
    if errors := [operand for operand in node.operands if isinstance(operand, Error)]:
        raise errors[0]
    budget.read(_bytes_read(node), node)
    varying = [operand for operand in node.operands[: BLIND.get(node.operator)] if isinstance(operand, Tensor | Padded)]
    if not varying:
        return folded(node, budget)
    require(node.operator not in PARTS, f"is not a part of {PARTS.get(node.operator)}")
    is_first = varying[0] is node.operands[0] or node.operator in ("Add", "Sub", "Mul", "Div")
    require(is_first, "takes a constant in place of a layer's output")
    output = OPERATORS[node.operator](node, varying[0] if node.operator in READ_PADDED else tensor(varying[0]))
    outputs: list[Any] = output if isinstance(output, list) else [output]
    budget.make(sum(_bytes_made(made, node.operands) for made in outputs), node)
    return outputs


def _bytes_read(node: Node) -> int:
    """Of a layer's output, an operator may list the places along one axis."""
    operands = node.operands[: BLIND.get(node.operator)]
    constants = sum(max(4, operand.itemsize) * operand.size for operand in operands if isinstance(operand, np.ndarray))
    is_listed = node.operator in ("Gather", "Slice", "Split") and isinstance(operands[0], Tensor)
    return constants + (8 * max(operands[0].shape, default=0) if is_listed else 0)


def _bytes_made(made: Tensor | Padded, operands: Sequence[Any]) -> int:
    """Of the arrays that it does not share with its operands."""
    layers = [operand.layer for operand in operands if isinstance(operand, Tensor)]
    shared = {*map(id, operands), *(id(array) for layer in layers for array in layer.arrays.values())}
    arrays = made.layer.arrays.values() if isinstance(made, Tensor) else ()
    return sum(array.nbytes for array in arrays if id(array) not in shared)


def _scores(output: object, shown: object) -> Layer:
    if isinstance(output, Error):
        raise output
    if isinstance(output, Tensor) and [axis for axis in output.axes if axis] in (["N", "C"], ["C"], ["N"], []):
        return output.layer
    given = f"an output of shape {list(output.shape)}" if isinstance(output, Tensor) else "an output"
    raise Error(
        f"{shown} has {given}, which is not one value for each class.\nExport a classifier of pictures, with its head."
    )
