"""Recurrent layers. A sequence is one row of feature maps, and a step is a column of it.

Back-propagation through time is decoupled: whatever treats each step on its own is a convolution over all the steps at
once, and so is every weight's gradient. Only `Recurrence` goes step by step.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Literal

import numpy as np

from cnn_mr.descriptions import Count
from cnn_mr.graph.calls import Call, Written
from cnn_mr.graph.ops.conv import Conv, ConvGradient
from cnn_mr.graph.ops.layer import FACTOR, Builder, Layer, Value
from cnn_mr.graph.ops.op import Array, Exporter, Gradients, Mode, Op, Operands, Parameter, lecun_uniform
from cnn_mr.graph.ops.window import Window
from cnn_mr.graph.tensors import Shape, Slice, Tensor, discarded
from cnn_mr.randomness import Draws

PROJECTION = "projection"
EACH_STEP = Window(1, 1, 1, 1)
# The slowest units start out replacing 2% of their state in a step, and the fastest half of it.
SLOWEST_GATE = 4


class Cell(IntEnum):
    """How a recurrent layer's state h moves on, from a step's projection p and from s = U·h + b."""

    RNN = 0  # tanh(p + s)
    GRU = 1  # (1 − z) n + z h, where r = σ(p₀ + s₀), z = σ(p₁ + s₁) and n = tanh(p₂ + r s₂)
    LRU = 2  # (1 − f) h + f c, where f = σ(p₀ + s) and c = tanh(p₁)

    @property
    def projected(self) -> int:
        """The values of p for each unit."""
        return (1, 3, 2)[self]

    @property
    def fed_back(self) -> int:
        """The values of s for each unit."""
        return (1, 3, 1)[self]

    @property
    def gates(self) -> int:
        """The values that the backward pass needs for each unit: the new h; or r, z, n and s₂; or f and c."""
        return (1, 4, 2)[self]


class RecurrenceForward(Call):
    """The serial part of a recurrent layer, in one direction: 0 is from the first step, and 1 from the last.

    `x` has the projections and `y` the states, each direction's channels after the other's. If `y` has one column, it
    gets the last state. `w` is U, or with a `rank` the rows of A and then of B, where U = A·Bᵀ.
    With `keep`, each step stores the state before it in `previous`, its `gates`, and Bᵀ·h in `inner`.
    """

    x: Tensor
    w: Slice
    b: Slice
    start: Tensor
    y: Written[Tensor]
    previous: Written[Tensor]
    gates: Written[Tensor]
    inner: Written[Tensor]
    cell: Cell
    direction: int
    rank: int
    keep: bool


class RecurrenceBackward(Call):
    """Only the state's gradient goes back through time. The weights' follows from `ds` and `dinner`, all at once."""

    dy: Tensor
    w: Slice
    previous: Tensor
    gates: Tensor
    dx: Written[Tensor]
    ds: Written[Tensor]
    dinner: Written[Tensor]
    dstart: Written[Tensor]
    cell: Cell
    direction: int
    rank: int


class _Settings(Layer):
    type: Literal["rnn", "gru", "lru"]
    units: Count
    bidirectional: bool = False
    along: Literal["columns", "rows"] = "columns"
    output: Literal["all", "last"] = "all"
    rank: Count | None = None
    input_rank: Count | None = None

    @property
    def cell(self) -> Cell:
        return Cell[self.type.upper()]

    @property
    def directions(self) -> int:
        return 1 + self.bidirectional

    def one_step(self, shape: Shape) -> tuple[int, int]:
        return (shape.height, 1) if self.along == "columns" else (1, shape.width)


class Recurrent(_Settings):
    """A plain RNN (Elman 1990), a GRU (Cho et al. 2014) or a lightweight recurrent unit, as `Cell` defines them."""

    def build(self, graph: Builder, inputs: Sequence[Value]) -> Value:
        [x], channels = inputs, self.directions * self.cell.projected * self.units
        if self.input_rank:
            x = graph.add(Conv(channels=self.input_rank, size=self.one_step(x.shape), bias=False), x, kind=FACTOR)
        # The GRU alone has a bias on each side of a gate.
        projection = Projection(channels=channels, size=self.one_step(x.shape), bias=self.cell is Cell.GRU)
        return graph.add(Recurrence.model_validate(self.fields()), graph.add(projection, x, kind=PROJECTION))

    def rank_key(self, kind: str) -> str | None:
        key = "rank" if kind == self.type else "input_rank"
        return None if getattr(self, key) else key


class Projection(Conv):
    """Of a recurrent layer's input. No recipe names it."""

    def export(self, onnx: Exporter) -> str:
        return onnx.inputs[0]  # ONNX's recurrent operators include it.


class Recurrence(_Settings, Op):
    """What is left of a recurrent layer after its input's projection. No recipe names it."""

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        return Shape(self.directions * self.units, 1, shapes[0].area if self.output == "all" else 1)

    def parameters(self, shape: Shape) -> list[Parameter]:
        rows = self.directions * (self.cell.fed_back + bool(self.rank)) * self.units
        biases = self.directions * self.cell.fed_back * self.units
        return [Parameter("weight", (rows, self.rank or self.units)), Parameter("bias", (biases,))]

    def initial_values(self, shape: Shape, draws: Draws) -> dict[str, Array]:
        """The units remember for different lengths of time from the start (after Tallec and Ollivier 2018)."""
        biases = np.zeros((self.directions, self.cell.fed_back, self.units))
        spread = SLOWEST_GATE * np.arange(self.units) / self.units
        if self.cell is Cell.GRU:
            biases[:, 1] = spread
        elif self.cell is Cell.LRU:
            biases[:, 0] = -spread
        fan_in = math.sqrt(self.units * (self.rank or self.units))
        return {"weight": lecun_uniform(draws, fan_in, self.parameters(shape)[0].size), "bias": biases}

    def forward(self, at: Operands) -> list[Call]:
        return [self._forward(at, direction) for direction in range(self.directions)]

    def backward(self, at: Operands, gradients: Gradients) -> list[Call]:
        return [call for direction in range(self.directions) for call in self._backward(at, gradients, direction)]

    def export(self, onnx: Exporter) -> str:
        projection, cell, units = onnx.source_arrays, self.cell, self.units
        u = onnx.arrays["weight"].reshape(self.directions, -1, self.rank or units)
        u = u[:, :-units] @ u[:, -units:].mT if self.rank else u
        input_bias = projection.get("bias", np.zeros(len(projection["weight"]), np.float32))
        biases = (
            self._as_onnx_gates(input_bias, cell.projected),
            self._as_onnx_gates(onnx.arrays["bias"], cell.fed_back),
        )
        weights = self._as_onnx_gates(projection["weight"], cell.projected), self._as_onnx_gates(u, cell.fed_back)

        x = onnx.add("Transpose", *onnx.inputs, perm=[3, 0, 1, 2] if self.along == "columns" else [2, 0, 1, 3])
        y = onnx.add(  # [step][direction][sample][unit]
            "RNN" if cell is Cell.RNN else "GRU",
            onnx.add("Reshape", x, np.array([0, 0, -1], np.int64)),
            *weights,
            np.concatenate(biases, axis=1)[..., 0],
            output=int(self.output == "last"),
            hidden_size=units,
            direction="bidirectional" if self.bidirectional else "forward",
            **({} if cell is Cell.RNN else {"linear_before_reset": 1}),
        )
        if self.output == "last":
            y = onnx.add("Unsqueeze", y, np.array([0], np.int64))
        y = onnx.add("Transpose", y, perm=[2, 1, 3, 0])
        return onnx.add("Reshape", y, np.array([0, self.directions * units, 1, -1], np.int64))

    def positions(self, shape: Shape, output: Shape) -> int:
        return shape.area

    def sees_later_steps(self, shape: Shape) -> bool:
        return self.bidirectional or self.output_shape([shape]).width != shape.width

    def matrices(self, weight: Array) -> Array:
        return weight.reshape(self.directions, -1, self.units)

    def from_factors(self, left: Array, right: Array) -> tuple[Array, None]:
        return np.concatenate([left, right.mT], axis=1), None

    def _forward(self, at: Operands, direction: int) -> RecurrenceForward:
        def temporary(name: str, channels: int, steps: int = at.x.shape.area) -> Tensor:
            return at.temporary(f"{name} {direction}", Shape(channels, 1, steps))

        w, b = (self._of_direction(parameter, direction) for parameter in at.parameters.values())
        return RecurrenceForward(
            x=at.x,
            w=w,
            b=b,
            start=temporary("start", self.units, 1),
            y=at.y,
            previous=temporary("previous", self.units),
            gates=temporary("gates", self.cell.gates * self.units),
            inner=temporary("inner", self.rank or 1),
            cell=self.cell,
            direction=direction,
            rank=self.rank or 0,
            keep=at.mode is not Mode.INFERENCE,
        )

    def _backward(self, at: Operands, gradients: Gradients, direction: int) -> list[Call]:
        forward = self._forward(at, direction)
        dw, db = (self._of_direction(gradient, direction) for gradient in gradients.parameters.values())
        previous, inner = forward.previous, forward.inner
        ds = at.temporary(f"ds {direction}", previous.shape._replace(channels=db.size))
        dinner = at.temporary(f"dinner {direction}", inner.shape)
        results = gradients.dx, ds, dinner, at.temporary(f"dstart {direction}", forward.start.shape)
        serial = RecurrenceBackward(
            gradients.dy, forward.w, previous, forward.gates, *results, self.cell, direction, forward.rank
        )
        if not self.rank:
            return [serial, ConvGradient(previous, ds, dw, db, EACH_STEP)]
        size = db.size * self.rank
        return [
            serial,
            ConvGradient(inner, ds, dw.part(0, size), db, EACH_STEP),
            ConvGradient(dinner, previous, dw.part(size, dw.size - size), discarded(self.units), EACH_STEP),
        ]

    def _of_direction(self, whole: Slice, direction: int) -> Slice:
        size = whole.size // self.directions
        return whole.part(direction * size, size)

    def _as_onnx_gates(self, array: Array, count: int) -> Array:
        """ONNX orders a GRU's gates z, r, n. An LRU is such a GRU with z = 1 − f, and no way from h to n."""
        array = array.reshape(self.directions, count, self.units, -1)
        if self.cell is Cell.GRU:
            array = array[:, [1, 0, 2]]
        elif self.cell is Cell.LRU:
            array = np.stack([-array[:, 0], 0 * array[:, 0], array[:, -1] * (count - 1)], axis=1)
        return array.reshape(self.directions, -1, array.shape[-1])
