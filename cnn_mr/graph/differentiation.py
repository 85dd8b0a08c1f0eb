"""Reverse-mode differentiation, only as far back as something trains."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cnn_mr.graph.calls import Call
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.ops.add import AddTensors
from cnn_mr.graph.ops.op import Gradients, Operands
from cnn_mr.graph.tensors import Slice, Tensor, Vector, discarded
from cnn_mr.graph.wiring import Node


class Backward(NamedTuple):
    """A node's calls, which start from `dy`. It has neither if nothing up to it trains."""

    dy: Tensor | None
    calls: list[Call]


def differentiate(graph: Graph, operands: Sequence[Operands], dy: Tensor, gradient: Vector) -> list[Backward]:
    """For each node. `dy` is the gradient of the last node's output, and `gradient` gets that of the graph's weights.

    Every gradient is a tensor of its own, which is written once. Which of them share memory is decided later.
    """
    wanted: set[str] = set()
    for node in graph.nodes:
        if graph.trains(node) or not wanted.isdisjoint(node.sources):
            wanted.add(node.name)

    # For each output, the sum of the gradients from those of its readers that have been passed.
    totals, result = {graph.nodes[-1].name: dy}, []
    for node, at in zip(reversed(graph.nodes), reversed(operands), strict=True):
        if node.name not in wanted:
            result.append(Backward(None, []))
            continue
        inputs = [at.temporary(f"dx {number}", x.shape) for number, x in enumerate(at.inputs)]
        gradients = Gradients(totals[node.name], inputs, _places(graph, node, at, gradient))
        calls = node.op.backward(at, gradients)
        given = inputs if calls else [gradients.dy] * len(inputs)
        for number, (source, dx) in enumerate(zip(node.sources, given, strict=True)):
            if source in totals:
                total = at.temporary(f"total dx {number}", dx.shape)
                calls.append(AddTensors(dx, totals[source], total))
                totals[source] = total
            elif source in wanted:
                totals[source] = dx
        needed = {totals[source] for source in node.sources if source in wanted}
        result.append(Backward(gradients.dy, _without_dead(calls, needed, gradient)))
    return result[::-1]


def _places(graph: Graph, node: Node, at: Operands, gradient: Vector) -> dict[str, Slice]:
    """Normalising by a batch's own mean cancels a bias. Its gradient is rounding noise, which Adam would blow up."""
    readers = graph.readers(node)
    is_centred = bool(readers) and all(map(graph.measures, readers))
    places = {name: replace(place, vector=gradient) for name, place in at.parameters.items()}
    cancelled = (parameter for parameter in node.parameters if parameter.shifts and is_centred)
    return places | {parameter.name: discarded(parameter.size) for parameter in cancelled}


def _without_dead(calls: Sequence[Call], needed: set[Tensor], gradient: Vector) -> list[Call]:
    """Those that write a part of `gradient`, or a tensor that is `needed` by now."""
    kept = []
    for call in reversed(calls):
        trains = any(isinstance(value, Slice) and value.vector == gradient for value in vars(call).values())
        if trains or not needed.isdisjoint(call.outputs()):
            kept.append(call)
            needed.update(call.tensors())
    return kept[::-1]
