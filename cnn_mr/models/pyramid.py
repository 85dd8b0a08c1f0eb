"""Makes a network for masks of one for whole pictures: its stages, with a feature pyramid on them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from cnn_mr.backends.numpy import NumpyBackend
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.plan import Goal, Plan
from cnn_mr.graph.tensors import Shape
from cnn_mr.graph.wiring import Node
from cnn_mr.models.model import AnyModel

MOST_STAGES = 4
PYRAMID, SCORES = "pyramid", "scores"
# A normal distribution stands for what a normalisation gives.
_QUANTILES = np.array([NormalDist().inv_cdf((number + 0.5) / 32) for number in range(32)])


class Pyramid(NamedTuple):
    """A recipe's `layers`, and the `arrays` that the trunk begins with."""

    layers: list[dict[str, Any]]
    arrays: dict[str, Array]


def with_pyramid(model: AnyModel, origin: str) -> Pyramid:
    """A pixel's class must depend on its surroundings alone, or tiles would not join, nor crops teach whole pictures.

    So each gate that looks at the whole picture (squeeze and excitation) becomes the factors that it usually gives.
    """
    if len(stages := _stages(model.graph)) < 2:
        raise Error(f"{origin} has no two stages for a pyramid to join.\nStart from another model, or give a --recipe.")
    layers = dict(enumerate(model.recipe.fields()["layers"]))
    layers = {entry: layers[entry] for entry in sorted(_feeding(model.graph, stages[-1]))}
    arrays = dict(model.checkpoint.weights)
    for stage in stages:
        layers[stage.entry]["id"] = stage.name
    for product, *gate in _gates(model.graph, stages[-1]):
        arrays[f"{product.name}/weight"] = _usual_factors(model, gate)
        pooled = next(node for node in gate if node.input.area > node.output.area)
        layers[product.entry] = {"type": "scale", "id": product.name, "from": list(pooled.sources)}
        layers = {entry: layer for entry, layer in layers.items() if entry not in _entries(gate[gate.index(pooled) :])}
    head: list[dict[str, Any]] = [
        {"type": "pyramid", "id": PYRAMID, "from": [stage.name for stage in stages]},
        {"type": "conv", "id": SCORES, "size": 1, "channels": "classes"},
    ]
    return Pyramid([*layers.values(), *head], arrays)


def _entries(nodes: Sequence[Node]) -> set[int]:
    return {node.entry for node in nodes}


def _feeding(graph: Graph, last: Node) -> set[int]:
    """Only one tensor crosses after a stage, so these are all the nodes up to it."""
    return _entries(graph.nodes[: graph.nodes.index(last) + 1])


def _stages(graph: Graph) -> list[Node]:
    """For each size of map, the narrowest output from its last block on, since any wider one is inside the next."""
    nodes = graph.nodes
    ends = [nodes[cut - 1] for cut in graph.cuts() if nodes[cut - 1].entry != nodes[cut].entry]
    stages = []
    for _, group in groupby((node for node in ends if node.output.area > 1), lambda node: node.output[1:]):
        alike = [node for node in group if node.name not in graph.head]
        start = max((number for number, node in enumerate(alike) if node.kind == "add"), default=0)
        stages += [min(reversed(alike[start:]), key=lambda node: node.output.channels)] if alike else []
    return stages[-MOST_STAGES:]


def _gates(graph: Graph, last: Node) -> Iterator[list[Node]]:
    """Each product with a gate, and the row of nodes that leads from a batch normalisation to that gate."""
    named = {node.name: node for node in graph.nodes[: graph.nodes.index(last) + 1]}
    for product in (node for node in named.values() if node.kind == "multiply" and node.output.area > 1):
        row = [named[name] for name in product.sources if name in named and named[name].output.area == 1]
        while row and not row[0].normalised_channels and len(row[0].sources) == 1 and row[0].sources[0] in named:
            row.insert(0, named[row[0].sources[0]])
        before = [node for node in row[1:] if node.output.area > 1]
        is_plain = all(node.op.is_activation for node in before) and len(_entries(row)) == len(row)
        if row and row[0].normalised_channels and is_plain and [row[0], *before][-1].name in product.sources:
            yield [product, *row]


def _usual_factors(model: AnyModel, gate: Sequence[Node]) -> Array:
    """They are computed in float64 and rounded, so that every machine gets the same."""
    (norm, *others), backend = gate, NumpyBackend(real="float64")
    layers = [model.recipe.layers[node.entry].changed(id=node.name, sources=None) for node in others]
    plan = Plan(graph := Graph(layers, Shape(norm.output.channels, 1, len(_QUANTILES)), 0), model.recipe.loss, 1, 1)
    for vector, array in graph.contents(graph.flat(model.checkpoint.weights)).items():
        backend.write(vector, array)
    arrays = model.checkpoint.arrays_of(norm.name)
    backend.write_tensor(plan.input, (arrays["bias"][:, None] + arrays["weight"][:, None] * _QUANTILES)[:, None])
    lowered = plan.lowered(Goal.MEASURE)
    backend.bind([call for node in lowered for call in node.forward][1:])(1)
    return np.asarray(backend.read_tensor(lowered[-1].y).ravel().round(3), np.float32)
