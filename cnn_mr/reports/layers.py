"""Each layer's figures, and warnings for those that are dead or exploding. It needs no data."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.source import Images
from cnn_mr.graph.graph import Graph, length
from cnn_mr.graph.wiring import Node
from cnn_mr.models.inference import node_outputs
from cnn_mr.models.model import AnyModel
from cnn_mr.randomness import Draws, Purpose

# Trained networks stay well inside these.
DEAD_SHARE = 0.9
EXPLODED_SIZE = 30
EXPLODING_CHANGE = 5
PROBES, PROBE_VALUES = 32, 2**19
REMEDY = "Lower the learning rate."


def describe_layers(model: AnyModel) -> list[dict[str, Any]]:
    dead = _first_dead(model)
    return [
        {
            "name": node.name,
            "type": node.op.type,
            "from": list(node.sources),
            "output_shape": list(node.output),
            "parameters": node.size,
            "frozen": model.graph.is_frozen(node),
            "weights": {name: _statistics(array) for name, array in model.checkpoint.arrays_of(node.name).items()},
            "change": model.metadata.change.get(node.name),
            "warnings": [*dead.get(node.name, ()), *_exploding(node, model)],
        }
        for node in model.graph.nodes
    ]


def _statistics(array: NDArray[np.float32]) -> dict[str, Any]:
    values = array.astype(np.float64)
    return {
        "shape": list(array.shape),
        **{name: float(getattr(values, name)()) for name in ("mean", "std", "min", "max")},
    }


def _exploding(node: Node, model: AnyModel) -> Iterator[str]:
    arrays = model.checkpoint.arrays_of(node.name)
    if not arrays or node.op.user_modules():  # Of a user's weights, no size is known to be right.
        return
    # At the start, each neuron's weights are a vector of length about 1.
    bias = arrays.get("bias", np.zeros(len(arrays["weight"])))
    size = math.hypot(length(arrays["weight"]), length(bias)) / math.sqrt(bias.size)
    if not size < EXPLODED_SIZE:
        yield f"exploding: its weights are {size:,.0f} times their initial size. {REMEDY}"
    elif (change := model.metadata.change.get(node.name, 0)) > EXPLODING_CHANGE:
        yield f"exploding: its weights moved by {change:,.0f} times their own size in one iteration. {REMEDY}"


def _first_dead(model: AnyModel) -> dict[str, list[str]]:
    """Every node after a dead one gives constants too, so only the first is named."""
    responsible, gates = dict[str, str](), _gates(model.graph)
    for node, output in node_outputs(model, _probes(model)):
        responsible[node.name] = node.name if node.parameters else responsible.get(node.sources[0], "")
        if (node.parameters or node.op.is_activation) and node.name not in gates:
            with np.errstate(all="ignore"):
                constant = int((np.ptp(output, axis=0).max(axis=(1, 2)) < 1e-6).sum())
            if constant > DEAD_SHARE * node.output.channels:
                finding = f"{constant} of the {node.output.channels} outputs of {node.name} are the same for any input"
                return {responsible[node.name] or node.name: [f"dead: {finding}. {REMEDY}"]}
    return {}


def _gates(graph: Graph) -> set[str]:
    """The nodes that only scale others' channels, as in squeeze and excitation. Sound ones may be constant."""
    gates: set[str] = set()
    for node in reversed(graph.nodes):
        readers = graph.readers(node)
        if readers and all(
            reader.name in gates or (reader.kind == "multiply" and reader.output != node.output) for reader in readers
        ):
            gates.add(node.name)
    return gates


def _probes(model: AnyModel) -> Images:
    """Random patterns, from fine to coarse."""
    shape, draws = model.graph.input, Draws(0, Purpose.PROBES)
    images = []
    for number in range(max(4, min(PROBES, PROBE_VALUES // shape.size))):
        noise = (draws.uniform(1, shape.size).reshape(shape) > (number % 3 - 1) / 2) * 255
        rows, columns = (np.arange(side) >> number % 4 for side in shape[1:])
        images.append(noise[:, rows[:, None], columns])
    return np.array(images, np.uint8)
