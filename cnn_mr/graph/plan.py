"""Lowers a graph, for one batch size, to a flat list of kernel calls: forward, differentiate, fuse, assign buffers."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

from cnn_mr.errors import Error
from cnn_mr.graph.buffers import assign_buffers, buffers_of
from cnn_mr.graph.calls import Accumulate, Augment, Call, LoadBatch, LoadFeatures, NextBatch
from cnn_mr.graph.differentiation import Backward, differentiate
from cnn_mr.graph.fusion import fuse
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.losses import Loss, LossCall
from cnn_mr.graph.ops.layer import INPUT
from cnn_mr.graph.ops.op import Mode, Operands
from cnn_mr.graph.tensors import Slice, Tensor, Vector
from cnn_mr.graph.wiring import Node

# Kernels index a buffer with 32 bits, after padding the feature maps and rounding the batch up.
MAX_BATCH_VALUES = 2**28


class Goal(Enum):
    """What a plan is replayed for."""

    PREDICT = auto()  # Fills `scores`.
    SCORE = auto()  # Fills `scores` and `losses`.
    MEASURE = auto()  # Fills `moments`.
    DIFFERENTIATE = auto()  # Fills `losses` and `moments`, and adds every sample's gradient to `gradient_sum`.
    TRAIN = auto()  # Fills `losses` and `moments`, and takes an optimiser's step on each batch's mean gradient.

    @property
    def stores_scores(self) -> bool:
        return self in (Goal.PREDICT, Goal.SCORE)

    @property
    def goes_backward(self) -> bool:
        return self in (Goal.DIFFERENTIATE, Goal.TRAIN)

    @property
    def mode(self) -> Mode:
        return Mode.INFERENCE if self.stores_scores else Mode.TRAINING if self is Goal.TRAIN else Mode.EXACT


class Lowered(NamedTuple):
    """One node's calls, before fusion. The first node's also load the batch, and the last's compute the loss.

    Where the graph can be cut, `y` is all that the later nodes need, and `dy` all that they give back.
    """

    node: Node
    y: Tensor
    dy: Tensor | None
    forward: list[Call]
    backward: list[Call]


def room_for(graph: Graph, batch: int) -> int:
    """For how many samples a buffer may need room. Maps of scores are never computed with samples in the lanes."""
    return batch if graph.gives_maps else max(batch, 16)


def squares_vector(size: int) -> Vector:
    """Adam's running mean of the squared gradient, for so many weights."""
    return Vector("square", size)


class Plan:
    """The vectors and calls that process a block of up to `steps` batches, one batch for each replay."""

    def __init__(self, graph: Graph, loss: Loss, batch: int, steps: int) -> None:
        for shape in (graph.input, *(node.output for node in graph.nodes), *loss.scratch(graph.output)):
            if room_for(graph, batch) * shape.size > MAX_BATCH_VALUES:
                raise Error(
                    f"a batch of {batch} samples of {shape} values is past the limit of {MAX_BATCH_VALUES:,} values.\n"
                    "Use a smaller batch or fewer channels."
                )
        self.graph, self.loss, self.batch, self.steps = graph, loss, batch, steps
        samples = batch * steps
        self.cursor = Vector("cursor", 2, "int32")
        self.pixels = Vector("pixels", samples * graph.input_bytes, "uint8")
        self.order = Vector("order", samples, "int32")
        self.labels = loss.labels(samples, graph)
        self.augmentations = Vector("augmentations", samples * len(Augment), "int32")
        self.scale = Vector("scale", graph.input.channels)
        self.offset = Vector("offset", graph.input.channels)
        self.losses = Vector("losses", samples * loss.terms(graph.output))
        self.stored = loss.stored(graph)
        self.scores = Vector("scores", samples * self.stored.size, self.stored.dtype)
        self.weights = graph.weights
        self.gradient = Vector("gradient", graph.weights.size)
        self.shares = Vector("shares of the learning rate", graph.weights.size)
        self.squares = squares_vector(graph.weights.size)
        self.gradient_sum = Vector("gradient sum", graph.weights.size, "float64")
        self.moments = Vector("moments", graph.statistics.size * 3 // 2, "float64")
        self.input = Tensor(INPUT, batch, graph.input)

    def divided(self, parts: int) -> "Plan":
        """For the same blocks, in batches that many times smaller."""
        return Plan(self.graph, self.loss, self.batch // parts, self.steps * parts)

    def program(self, goal: Goal, step: Sequence[Call] = (), passes: "Passes | None" = None) -> list[Call]:
        """Everything for one batch, after the usual `passes` or a back end's. Training needs the optimiser's `step`."""
        lowered = self.lowered(goal, mean=goal is Goal.TRAIN)
        add = [Accumulate(self.gradient, self.gradient_sum)] if goal is Goal.DIFFERENTIATE else []
        [calls] = (passes or compiled)(self, [*forward_calls(lowered), *backward_calls(lowered)])
        return [*calls, *(step or add), NextBatch(self.cursor)]

    def lowered(self, goal: Goal, mean: bool = False) -> list[Lowered]:
        """The gradient is that of the batch's summed loss, or of its `mean`."""
        outputs, operands, forward = {INPUT: self.input}, [], []
        for number, node in enumerate(self.graph.nodes):
            operands.append(at := self._operands(goal.mode, number, [outputs[name] for name in node.sources]))
            forward.append(node.op.forward(at))
            outputs[node.name] = at.y if forward[-1] else at.x

        y = outputs[self.graph.nodes[-1].name]
        dy = Tensor("output gradient", self.batch, y.shape)
        given = self.cursor, self.pixels, self.order, self.augmentations, self.scale, self.offset
        load = LoadFeatures(*given[:3], self.input) if self.graph.takes_features else LoadBatch(*given, self.input)
        forward[0].insert(0, load)
        if goal is Goal.SCORE or goal.goes_backward:
            forward[-1].append(
                self.loss.lower(LossCall(self.cursor, self.labels, y, dy, self.losses, mean), self.graph)
            )
        if goal.stores_scores:
            forward[-1].append(self.loss.store(self.cursor, y, self.scores, self.graph))

        none = [Backward(None, []) for _ in operands]
        backward = differentiate(self.graph, operands, dy, self.gradient) if goal.goes_backward else none
        return [
            Lowered(node, outputs[node.name], back.dy, calls, back.calls)
            for node, calls, back in zip(self.graph.nodes, forward, backward, strict=True)
        ]

    @property
    def multiplications(self) -> int:
        """In one batch's forward pass."""
        return self.batch * sum(node.multiplications for node in self.graph.nodes)

    def parameter_bytes(self) -> int:
        """The weights with their gradient and an optimiser's two moments, and what is frozen."""
        return 16 * self.weights.size + 4 * self.graph.frozen.size

    def sample_bytes(self, goal: Goal = Goal.TRAIN) -> int:
        """One sample's share of the buffers."""
        return 4 * sum(buffer.size for buffer in buffers_of(self.program(goal)))

    def _operands(self, mode: Mode, number: int, inputs: Sequence[Tensor]) -> Operands:
        graph, node = self.graph, self.graph.nodes[number]
        mode, statistics, moments = Mode.INFERENCE if graph.is_frozen(node) else mode, graph.statistics_of(node), None
        if mode is not Mode.INFERENCE and graph.measures(node):
            moments = Slice(self.moments, statistics.start * 3 // 2, statistics.size * 3 // 2)
        y, parameters = Tensor(node.name, self.batch, node.output), graph.parameters_of(node)
        return Operands(mode, number, self.cursor, self.augmentations, inputs, y, parameters, statistics, moments)


def forward_calls(lowered: Sequence[Lowered]) -> list[Call]:
    return [call for node in lowered for call in node.forward]


def backward_calls(lowered: Sequence[Lowered]) -> list[Call]:
    return [call for node in reversed(lowered) for call in node.backward]


class Passes(Protocol):
    def __call__(self, plan: Plan, /, *stretches: Sequence[Call]) -> list[list[Call]]: ...


def compiled(plan: Plan, *stretches: Sequence[Call]) -> list[list[Call]]:
    """Stretches of calls that run one after another, each fused by itself, and all with their buffers assigned."""
    return assign_buffers([fuse(stretch) for stretch in stretches])
