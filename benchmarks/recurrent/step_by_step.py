"""The usual form of back-propagation through time, on the same kernels: every layer is called once for each step."""

from dataclasses import replace
from typing import NamedTuple

from cnn_mr.backends.native import NativeBackend
from cnn_mr.graph.calls import Call
from cnn_mr.graph.losses.one_hot import CrossEntropyLoss
from cnn_mr.graph.ops.add import AddTensors
from cnn_mr.graph.ops.dense import DenseBackward, DenseForward, DenseGradient
from cnn_mr.graph.ops.recurrent import Recurrence, RecurrenceBackward, RecurrenceForward
from cnn_mr.graph.plan import Plan
from cnn_mr.graph.tensors import Shape, Slice, Tensor, Vector


class Unrolled(NamedTuple):
    """`inputs` and `labels` are each step's. `gradient` is that of the sum over the steps of their mean losses."""

    calls: list[Call]
    inputs: list[Tensor]
    labels: list[Vector]
    gradient: Vector


def unrolled(plan: Plan, backend: NativeBackend) -> Unrolled:
    """For a network of one recurrent layer and a `step_dense`."""
    graph, batch, (channels, _, steps) = plan.graph, plan.batch, plan.graph.input
    op = graph.nodes[1].op
    assert isinstance(op, Recurrence)

    def weights_and_biases(vector: Vector) -> list[tuple[Slice, Slice]]:
        pairs = (graph.parameters_of(node).values() for node in graph.nodes)
        return [(replace(w, vector=vector), replace(b, vector=vector)) for w, b in pairs]

    projection, recurrent, output = weights_and_biases(plan.weights)
    d_projection, d_recurrent, d_output = weights_and_biases(plan.gradient)
    units, cell, classes, total = op.units, op.cell, graph.output.channels, Vector("total", graph.size)

    def one(name: str, size: int) -> Tensor:
        return Tensor(name, batch, Shape(size, 1, 1))

    def each(name: str, size: int) -> list[Tensor]:
        return [one(f"{name} {step}", size) for step in range(steps)]

    x, h, dscores = each("x", channels), [one("start", units), *each("h", units)], each("dscores", classes)
    gates, labels = each("gates", cell.gates * units), [Vector(f"labels {t}", batch, "int32") for t in range(steps)]
    p, dp, ds = one("p", cell.projected * units), one("dp", cell.projected * units), one("ds", cell.fed_back * units)
    scores, dh, later, unused = one("scores", classes), one("dh", units), one("later", units), one("unused", units)

    # The gradients are added up in float32, by the kernel that adds tensors.
    sums = [Tensor(name, 16, Shape(-(-total.size // 16), 1, 1)) for name in ("total", "gradient", "zeros")]
    for tensor, vector in zip(sums, (total, plan.gradient), strict=False):
        backend._arrays[tensor.buffer] = backend._array(vector)

    program: list[Call] = []
    for t in range(steps):
        program += [
            DenseForward(x[t], *projection, p),
            RecurrenceForward(p, *recurrent, h[t], h[t + 1], unused, gates[t], unused, cell, 0, 0, True),
            DenseForward(h[t + 1], *output, scores),
            CrossEntropyLoss(plan.cursor, labels[t], scores, dscores[t], plan.losses, True, 0.0),
        ]
    for t in reversed(range(steps)):
        program += [
            DenseBackward(dscores[t], output[0], dh),
            DenseGradient(h[t + 1], dscores[t], *d_output),
            *([AddTensors(dh, later, dh)] if t < steps - 1 else []),
            RecurrenceBackward(dh, recurrent[0], h[t], gates[t], dp, ds, unused, later, cell, 0, 0),
            DenseGradient(h[t], ds, *d_recurrent),
            DenseGradient(x[t], dp, *d_projection),
            AddTensors(sums[0 if t < steps - 1 else 2], sums[1], sums[0]),
        ]
    return Unrolled(program, x, labels, total)
