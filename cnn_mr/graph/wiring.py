"""Turns a recipe's list of layers into nodes, in an order in which each comes after its inputs."""

import difflib
import graphlib
import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cnn_mr.errors import Error
from cnn_mr.graph.ops.layer import INPUT, Layer, Value
from cnn_mr.graph.ops.op import Misfit, Op, Parameter
from cnn_mr.graph.tensors import Shape

MAX_NODES = 10_000
# Of one node, and for one sample.
MAX_INPUTS, MAX_VALUES = 256, 2**28

# Given a layer's place in the list and its input's shape, returns the layer to build.
Choice = Callable[[int, Shape], Layer]


@dataclass(frozen=True)
class Node:
    """One op in a graph. It takes the outputs of the nodes called `sources`, and `input` is the first one's shape.

    `entry` is the place in the recipe's list of the layer that it is, or is a part of.
    """

    name: str
    kind: str
    entry: int
    op: Op
    sources: tuple[str, ...]
    input: Shape
    output: Shape

    @cached_property
    def parameters(self) -> list[Parameter]:
        return self.op.parameters(self.input)

    @cached_property
    def size(self) -> int:
        return sum(parameter.size for parameter in self.parameters)

    @cached_property
    def normalised_channels(self) -> int:
        return self.op.normalised_channels(self.input)

    @property
    def multiplications(self) -> int:
        """In one sample's forward pass."""
        return self.parameters[0].size * self.op.positions(self.input, self.output) if self.parameters else 0


def nodes_of(layers: Sequence[Layer], image: Shape, classes: int, choose: Choice | None = None) -> tuple[Node, ...]:
    """The last layer of the list gives the output, and its node comes last."""
    sources, builder = _sources(layers), _Builder(layers, image, classes)
    values = {-1: Value(INPUT, image)}
    for entry in _in_order(layers, sources):
        inputs = [values[source] for source in sources[entry]]
        values[entry] = builder.build(entry, choose(entry, inputs[0].shape) if choose else layers[entry], inputs)
    return tuple(builder.nodes)


def _called(layers: Sequence[Layer], entry: int) -> str:
    return f"layer {entry + 1} ({layers[entry].id or layers[entry].type})"


def _sources(layers: Sequence[Layer]) -> list[list[int]]:
    """The entries that each layer reads. The image is −1."""
    entries = {INPUT: -1}
    for entry, layer in enumerate(layers):
        if layer.id and entries.setdefault(layer.id, entry) != entry:
            raise Error(f"{_called(layers, entry)} has the same id as layer {entries[layer.id] + 1}.")

    def find(name: str, reader: int) -> int:
        if name in entries:
            return entries[name]
        close = difflib.get_close_matches(name, entries, n=1)
        advice = f"Did you mean `{close[0]}`?" if close else f"Give that layer an `id`. The image is `{INPUT}`."
        raise Error(f"{_called(layers, reader)} reads `{name}`, but no layer has that id.\n{advice}")

    sources = []
    for entry, layer in enumerate(layers):
        sources.append([entry - 1] if layer.sources is None else [find(name, entry) for name in layer.sources])
        if layer.joins and len(sources[-1]) < 2:
            raise Error(f"{_called(layers, entry)} needs two or more inputs.\nList their ids, as in `from: [a, b]`.")
        if len(sources[-1]) > MAX_INPUTS:
            raise Error(f"{_called(layers, entry)} has {len(sources[-1]):,} inputs, past the limit of {MAX_INPUTS}.")
        if not layer.joins and len(sources[-1]) != 1:
            raise Error(
                f"{_called(layers, entry)} takes one input, not {len(sources[-1])}.\n"
                "To take several, join them with `add` or `concat` first."
            )
    return sources


def _in_order(layers: Sequence[Layer], sources: Sequence[Sequence[int]]) -> list[int]:
    """As near to the recipe's own order as the inputs allow."""
    sorter = graphlib.TopologicalSorter({entry: set(inputs) - {-1} for entry, inputs in enumerate(sources)})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        path = " → ".join(layers[entry].id or f"layer {entry + 1}" for entry in cycle)
        raise Error(f"{_called(layers, cycle[0])} is in a cycle: {path}.\nNo layer can read its own output.") from None
    if unread := set(range(len(layers) - 1)).difference(*sources):
        called = _called(layers, min(unread))
        raise Error(f"nothing reads {called}.\nRemove it, or give it an `id` and name that in a `from`.")
    order, ready = [], list[int]()
    while sorter.is_active():
        for entry in sorter.get_ready():
            heapq.heappush(ready, entry)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order


class _Builder:
    """Nodes are numbered within their kind, as in `conv2`. A layer's `id` replaces the name of its last node."""

    def __init__(self, layers: Sequence[Layer], image: Shape, classes: int) -> None:
        self.classes, self.nodes = classes, list[Node]()
        self._layers, self._image, self._entry = layers, image, 0
        self._ids, self._counts = {layer.id for layer in layers}, Counter[str]()

    def build(self, entry: int, layer: Layer, inputs: Sequence[Value]) -> Value:
        self._entry = entry
        value = layer.build(self, inputs)
        if layer.id:
            self.nodes[-1] = replace(self.nodes[-1], name=layer.id)
        return value._replace(name=self.nodes[-1].name)

    def add(self, op: Op, *inputs: Value, kind: str = "") -> Value:
        kind, (sources, shapes), layer_id = kind or op.type, zip(*inputs, strict=True), self._layers[self._entry].id
        self._counts[kind] += 1
        while (name := f"{kind}{self._counts[kind]}") in self._ids:
            self._counts[kind] += 1
        called = f"layer {self._entry + 1} ({layer_id or name})"
        try:
            output = op.output_shape(shapes)
        except Misfit as misfit:
            given = " and ".join(f"{value.name} gives {value.shape}" for value in inputs)
            raise Error(f"{called} {misfit}, but {given}.") from None
        if min(output) < 1:
            raise Error(
                f"{called} does not fit {self._image} images: "
                f"its window is larger than its {shapes[0].height}×{shapes[0].width} input.\n"
                "Use a larger --size, or give the layers smaller windows, more padding or less pooling."
            )
        if output.size > MAX_VALUES:
            raise Error(f"{called} gives {output} values for each sample, past the limit of {MAX_VALUES:,}.")
        if len(self.nodes) == MAX_NODES:
            raise Error(f"with its blocks spelt out, the network is past the limit of {MAX_NODES:,} layers.")
        self.nodes.append(Node(name, kind, self._entry, op, sources, shapes[0], output))
        return Value(name, output)
