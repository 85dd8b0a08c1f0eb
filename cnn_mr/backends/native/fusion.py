"""Within a fused group, folds a ReLU into the kernel before it. That saves memory traffic and changes no bit."""

from collections.abc import Iterator, Sequence

from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops.activation import ActivationBackward, ActivationForward, Function
from cnn_mr.graph.ops.add import AddTensors
from cnn_mr.graph.ops.batch_norm import BatchNormForward, FixedNormForward
from cnn_mr.graph.ops.conv import ConvForward
from cnn_mr.graph.ops.dense import DenseForward
from cnn_mr.graph.ops.pool import PoolBackward, Pooling

# Their structs end with a field `relu`.
_TAKE_A_RELU = ConvForward, DenseForward, BatchNormForward, FixedNormForward, AddTensors, PoolBackward


def with_relus(program: Sequence[Call]) -> Iterator[tuple[Call, tuple[bool, ...]]]:
    """The calls that remain, each with the extra field that its struct has: whether it includes a ReLU."""
    for group in program:
        waiting = list(reversed(group.parts()))
        while waiting:
            call = waiting.pop()
            if relu := isinstance(call, _TAKE_A_RELU) and bool(waiting) and _includes(call, waiting[-1]):
                waiting.pop()
            yield call, (relu,) if isinstance(call, _TAKE_A_RELU) else ()


def _includes(call: Call, following: Call) -> bool:
    match call, following:
        case PoolBackward(x=x, dx=dx, pooling=Pooling.MAX), ActivationBackward(y, dy, result, Function.RELU):
            return (y, dy, result.buffer) == (x, dx, dx.buffer)
        case _, ActivationForward(x, y, Function.RELU):
            return call.outputs() == [x] and y.buffer == x.buffer
    return False
