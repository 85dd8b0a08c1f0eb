"""Turns a plan's calls into kernel launches."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cnn_mr.backends.cuda import sequences
from cnn_mr.backends.cuda.grids import (
    AHEAD,
    BEHIND,
    MAIN,
    NO_FUNCTION,
    UNUSED,
    Launch,
    by_channel,
    by_item,
    by_neuron,
    by_weight,
    conv_geometry,
    neurons_of,
    product,
    template,
)
from cnn_mr.backends.cuda.tiling import Sizes
from cnn_mr.graph import calls, losses
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops import batch_norm, layer_norm
from cnn_mr.graph.ops.activation import ActivationBackward, ActivationForward
from cnn_mr.graph.ops.add import AddTensors
from cnn_mr.graph.ops.conv import ConvBackward, ConvForward, ConvGradient, GroupedConvGradient
from cnn_mr.graph.ops.dense import DenseBackward, DenseForward, DenseGradient
from cnn_mr.graph.ops.dropout import DropoutMask
from cnn_mr.graph.ops.multiply import GateGradient
from cnn_mr.graph.ops.pool import PoolBackward, PoolForward, Pooling
from cnn_mr.graph.ops.recurrent import RecurrenceBackward, RecurrenceForward
from cnn_mr.graph.ops.window import Window
from cnn_mr.graph.tensors import Buffer, Tensor, Vector


def launches(program: Sequence[Call], parts: int = 1) -> Iterator[Launch]:
    """The calls on tensors come first in a program. They run once for each of the batch's `parts`."""
    on_tensors = [call for call in program if call.tensors()]
    if on_tensors:
        batch = on_tensors[0].tensors()[0].batch
        size = math.ceil(batch / parts)
        smaller = [
            call.mapped(lambda value: value.with_batch(size) if isinstance(value, Tensor) else value)
            for call in on_tensors
        ]
        for skip in range(0, batch, size):
            yield from _Lowering(batch, skip).launches(smaller)
    yield from _Lowering(0, 0).launches(program[len(on_tensors) :])


class _Activation(NamedTuple):
    """One that a kernel includes. `kept` is what its backward pass reads."""

    function: int = NO_FUNCTION
    kept: Tensor | Vector = UNUSED
    is_backward: bool = False


class _Lowering:
    """A kernel may take with it the calls that follow its own in a fused group."""

    def __init__(self, batch: int, skip: int) -> None:
        self._part, self._waiting = (batch, skip), list[Call]()
        self._adds = skip > 0  # To the earlier parts' weight gradients.

    def launches(self, program: Sequence[Call]) -> Iterator[Launch]:
        must_join, being_read = True, set[Buffer]()
        for group in program:
            self._waiting = list(reversed(group.parts()))
            while self._waiting:
                call = self._waiting.pop()
                if overlapped := self._overlapped(call):
                    yield from overlapped
                    must_join = True
                elif isinstance(call, ConvGradient) and self._recurrence_is_to_come():
                    yield from sequences.coming_after([MAIN], self._products(call, BEHIND))
                    being_read |= {call.x.buffer, call.dy.buffer}
                else:
                    own = self._products(call) or self._normalisation(call) or self._recurrence(call)
                    own = own or [self._simple(call)]
                    if must_join or any(output.buffer in being_read for output in call.outputs()):
                        own, must_join, being_read = sequences.coming_after([AHEAD, BEHIND], own), False, set()
                    yield from own

    def _recurrence_is_to_come(self) -> bool:
        return any(isinstance(call, RecurrenceBackward) for call in self._waiting)

    def _overlapped(self, call: Call) -> list[Launch]:
        """Takes the next calls if they are the recurrence that `call` projects for, and the layer on its output."""
        match call, self._waiting[-1:]:
            case ConvForward() as projection, [RecurrenceForward() as recurrence]:
                if not sequences.can_overlap(projection, recurrence):
                    return []
                self._waiting.pop()
                reader = self._waiting[-1] if self._waiting else None
                if isinstance(reader, ConvForward) and sequences.reads_each_step(reader, recurrence):
                    self._waiting.pop()
                    return sequences.overlapped(projection, recurrence, reader)
                return sequences.overlapped(projection, recurrence, None)
        return []

    def _recurrence(self, call: Call) -> list[Launch]:
        if isinstance(call, RecurrenceForward):
            return sequences.forward(call, range(call.previous.shape.width))
        return [sequences.backward(call)] if isinstance(call, RecurrenceBackward) else []

    def _activation_of(self, tensor: Tensor) -> _Activation:
        """Takes the next call if it activates `tensor`, or is the backward pass of that, in place."""
        match self._waiting[-1:]:
            case [ActivationForward(x, y, function)] if x == tensor and y.buffer == x.buffer:
                self._waiting.pop()
                return _Activation(function, y)
            case [ActivationBackward(kept, dy, dx, function)] if dy == tensor and dx.buffer == dy.buffer:
                self._waiting.pop()
                return _Activation(function, kept, is_backward=True)
        return _Activation()

    def _pooling_of(self, tensor: Tensor) -> Tensor | None:
        """Takes the next call if it is a max pooling whose 2 × 2 windows tile what is now in the buffer of `tensor`."""
        match self._waiting[-1:]:
            case [PoolForward(x, y, Window(2, 2, 2, 2, 0, 0), Pooling.MAX)] if x.buffer == tensor.buffer:
                if x.shape.size == 4 * y.shape.size:
                    self._waiting.pop()
                    return y
        return None

    def _products(self, call: Call, stream: int = MAIN) -> list[Launch]:
        match call:
            case ConvForward(x, w, b, y, window):
                function, pooled = self._activation_of(y).function, self._pooling_of(y)
                problem = template("ConvForward", conv_geometry(x, y, window), function, pooled is not None)
                return product(problem, Sizes(b.size, neurons_of(y), w.size // b.size), w, x, b, y, pooled or UNUSED)
            case ConvBackward(dy, w, dx, window):
                function, kept, _ = self._activation_of(dx)
                sizes = Sizes(dx.shape.channels, neurons_of(dx), w.size // dx.shape.channels)
                problem = template("ConvBackward", conv_geometry(dx, dy, window), function)
                return product(problem, sizes, w, dy, kept, dx, UNUSED)
            case ConvGradient(x, dy, dw, db, window):
                sizes = Sizes(db.size, dw.size // db.size + 1, neurons_of(dy))
                problem = template("ConvGradient", conv_geometry(x, dy, window))
                return product(problem, sizes, dy, x, UNUSED, dw, db, add=self._adds, stream=stream)
            case DenseForward(x, w, b, y):
                problem = template("DenseForward", x.batch, x.shape.size, b.size, self._activation_of(y).function)
                return product(problem, Sizes(x.batch, b.size, x.shape.size), x, w, b, y, UNUSED)
            case DenseBackward(dy, w, dx):
                function, kept, _ = self._activation_of(dx)
                sizes = Sizes(dx.batch, dx.shape.size, dy.shape.size)
                return product(template("DenseBackward", *sizes, function), sizes, dy, w, kept, dx, UNUSED)
            case DenseGradient(x, dy, dw, db):
                problem = template("DenseGradient", x.batch, x.shape.size, db.size)
                return product(
                    problem, Sizes(db.size, x.shape.size + 1, x.batch), dy, x, UNUSED, dw, db, add=self._adds
                )
        return []

    def _normalisation(self, call: Call) -> list[Launch]:
        """Two launches: the first sums each sample's feature maps, and the second adds those sums and applies them."""
        if not isinstance(
            call, batch_norm.BatchNormForward | batch_norm.BatchNormBackward | batch_norm.FixedNormBackward
        ):
            return []
        x, sizes = call.x, (call.x.shape.channels, call.x.shape.area)
        sums, function = Vector("channel sums", 2 * x.batch * x.shape.channels), tuple[int, ...]()
        match call:
            case batch_norm.BatchNormForward(y=y):
                first, function = by_channel("batch_norm_sums", x, x, sums, sizes[1]), self._activation_of(y)[:1]
            case batch_norm.BatchNormBackward(dy=dy, saved=saved):
                first = by_channel("batch_norm_gradient_sums", x, x, dy, saved, sums, False, sizes)
            case batch_norm.FixedNormBackward(dy=dy, statistics=statistics):
                first = by_channel("batch_norm_gradient_sums", x, x, dy, statistics, sums, True, sizes)
        return [first, by_channel(call.kernel_name(), x, *vars(call).values(), sums, function, self._part, sizes)]

    def _simple(self, call: Call) -> Launch:
        kernel, fields = call.kernel_name(), tuple(vars(call).values())
        match call:
            case calls.LoadBatch(y=y):
                return by_channel(kernel, y, *fields, self._part, y.shape)
            case calls.LoadFeatures(y=x) | calls.StoreScores(x=x):
                return by_item(kernel, x.batch, x.shape.size, *fields, self._part, x.shape.size)
            case calls.NextBatch():
                return Launch(kernel, 1, 1, fields)
            case PoolForward(x, y, window, pooling):
                return by_channel(kernel, y, x, y, x.shape[1:], y.shape[1:], window[:6], pooling)
            case PoolBackward(x, dy, dx, window, pooling):
                # Its kernel takes an activation's output from x.
                gave_x = any(x in following.tensors() for following in self._waiting[-1:])
                function = self._activation_of(dx).function if gave_x else NO_FUNCTION
                return by_channel(kernel, dx, x, dy, dx, x.shape[1:], dy.shape[1:], window[:6], pooling, function)
            case ActivationForward(y=y) | ActivationBackward(dx=y):
                return by_neuron(kernel, y, *fields)
            case AddTensors(y=y):
                return by_neuron(kernel, y, *fields, self._activation_of(y))
            case DropoutMask(y=y):
                return by_neuron(kernel, y, *fields, self._part, y.shape.size)
            case batch_norm.FixedNormForward(y=y):
                return by_channel(kernel, y, *fields, self._activation_of(y).function, y.shape.channels, y.shape.area)
            case GroupedConvGradient(x, dy, dw, db):
                shapes = x.batch, x.shape, dy.shape
                return by_item(kernel, dw.size + db.size, neurons_of(dy), *fields, self._adds, shapes)
            case GateGradient(x, _, dgate):
                sizes = x.shape.channels // dgate.shape.channels, x.shape.area, dgate.shape.area
                return by_item(kernel, x.batch * dgate.shape.channels, x.shape.area, *fields, sizes)
            case layer_norm.LayerNormForward(x=x) | layer_norm.LayerNormBackward(x=x):
                return by_weight(kernel, neurons_of(x), *fields, x.shape.channels, x.shape.area)
            case layer_norm.LayerNormGradient(x=x):
                return by_item(kernel, x.shape.channels, neurons_of(x), *fields, self._adds, x.batch, x.shape.area)
            case losses.CtcLoss(x=x, paths=paths):
                classes, _, steps = x.shape
                rows = Vector("rows of paths", x.batch * (steps + 2 * paths.shape.channels))
                return by_item(kernel, x.batch, steps, *fields, rows, self._part, classes, steps)
            case losses.LossCall(x=x):
                classes, _, steps = x.shape
                return by_item(kernel, x.batch * steps, classes, *fields, self._part, classes, steps)
            case calls.Accumulate(total=total) | calls.Average(total=total):
                return by_weight(kernel, total.size, *fields)
            case calls.SumSquares(gradient, sums):
                return by_item(kernel, sums.size, math.ceil(gradient.size / sums.size), *fields, gradient.size)
            case calls.ClipGradient(gradient, sums):
                return by_weight(kernel, gradient.size, *fields, sums.size)
            case calls.SgdStep(weights=weights, shares=shares):
                return by_weight(kernel, weights.size, *fields, shares.size > 1)
            case calls.AdamStep(weights=weights, shares=shares):
                return by_weight(kernel, weights.size, *fields, 1 - call.beta1, 1 - call.beta2, shares.size > 1)
        # Any other kernel gets a block for each feature map of its output. After the fields come its tensors' shapes.
        return by_channel(kernel, call.outputs()[0], *fields, *(tensor.shape for tensor in call.tensors()))
