"""The usual form of back-propagation through time, on the same kernels: every layer is called once for each step."""

from typing import NamedTuple

from cnn_mr.backends.native import NativeBackend
from cnn_mr.graph import calls
from cnn_mr.graph.tensors import Tensor, Shape, Slice, Vector
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops import Recurrence
from cnn_mr.graph.plan import Plan


class Unrolled(NamedTuple):
    """`inputs` and `labels` are each step's. `gradient` is that of the sum over the steps of their mean losses."""

    calls: list[Call]
    inputs: list[Tensor]
    labels: list[Vector]
    gradient: Vector


def unrolled(plan: Plan, backend: NativeBackend) -> Unrolled:
    """For a network of one recurrent layer and a `step_dense`."""
    batch, (maps, _, steps), layer = plan.batch, plan.graph.input, plan.graph.layers[1].layer
    assert isinstance(layer, Recurrence)
    (projection, recurrent, output), (d_projection, d_recurrent, d_output) = (
        [
            (Slice(vector, it.start, it.weight_count), Slice(vector, it.stop - it.bias_count, it.bias_count))
            for it in plan.graph.layers
        ]
        for vector in (plan.weights, plan.gradient)
    )
    units, cell, total = layer.units, layer.cell, Vector("total", plan.graph.size)

    def one(name: str, size: int) -> Tensor:
        return Tensor(name, batch, Shape(size, 1, 1))

    def each(name: str, size: int) -> list[Tensor]:
        return [one(f"{name} {step}", size) for step in range(steps)]

    x, h, dscores = each("x", maps), [one("start", units), *each("h", units)], each("dscores", plan.graph.classes)
    gates, labels = each("gates", cell.gates * units), [Vector(f"labels {it}", batch, "int32") for it in range(steps)]
    p, dp, ds = one("p", cell.projected * units), one("dp", cell.projected * units), one("ds", cell.fed_back * units)
    scores, dh, later, unused = (
        one("scores", plan.graph.classes),
        one("dh", units),
        one("later", units),
        one("unused", units),
    )

    # The gradients are added up in float32, by the kernel that adds feature maps.
    sums = [Tensor(name, 16, Shape(-(-total.size // 16), 1, 1)) for name in ("total", "gradient", "zeros")]
    backend._arrays[sums[0]], backend._arrays[sums[1]] = backend._array(total), backend._array(plan.gradient)

    program: list[Call] = []
    for t in range(steps):
        program += [
            calls.DenseForward(x[t], *projection, p),
            calls.RecurrenceForward(p, *recurrent, h[t], h[t + 1], unused, gates[t], unused, cell, 0, 0, True),
            calls.DenseForward(h[t + 1], *output, scores),
            calls.CrossEntropyLoss(plan.cursor, labels[t], scores, dscores[t], plan.losses, True, 0.0),
        ]
    for t in reversed(range(steps)):
        program += [
            calls.DenseBackward(dscores[t], output[0], dh),
            calls.DenseGradient(h[t + 1], dscores[t], *d_output),
            *([calls.Add(dh, later, dh)] if t < steps - 1 else []),
            calls.RecurrenceBackward(dh, recurrent[0], h[t], gates[t], dp, ds, unused, later, cell, 0, 0),
            calls.DenseGradient(h[t], ds, *d_recurrent),
            calls.DenseGradient(x[t], dp, *d_projection),
            calls.Add(sums[0 if t < steps - 1 else 2], sums[1], sums[0]),
        ]
    return Unrolled(program, x, labels, total)
