"""Activations, sums of branches, gates and dropout are expressions, which fusion moves into other kernels."""

from cnn_mr.backends.cuda.expressions import GIVEN, at, plus, times
from cnn_mr.backends.cuda.grids import Summed
from cnn_mr.backends.cuda.steps import Step, pixelwise
from cnn_mr.backends.cuda.terms import STORES, Term, term
from cnn_mr.backends.cuda.translation.stretch import Stretch
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops.activation import ActivationBackward, ActivationForward
from cnn_mr.graph.ops.add import AddTensors
from cnn_mr.graph.ops.dropout import DropoutMask
from cnn_mr.graph.ops.multiply import GateGradient, MultiplyTensors
from cnn_mr.graph.tensors import Shape, Tensor


def steps(call: Call, stretch: Stretch) -> list[Step]:
    match call:
        case ActivationForward(x, y, function):
            return [pixelwise(y, term("Activated", function, at(x)))]
        case ActivationBackward(kept, dy, dx, function):
            return [pixelwise(dx, term("Deactivated", function, at(kept), at(dy)))]
        case AddTensors(a, b, y):
            return [pixelwise(y, plus(at(a), at(b)))]
        case DropoutMask(cursor, augmentations, x, y, layer, threshold, scale, whole):
            numbers = map(float, (layer, threshold, scale))  # A float32 holds the threshold's 24 bits.
            return [pixelwise(y, term("Dropped", cursor, augmentations, *numbers, whole, at(x)))]
        case MultiplyTensors(x, gate, y):
            return [pixelwise(y, times(at(x), _repeated(gate, x.shape)))]
        case GateGradient(x, dy, dgate) if dgate.shape == x.shape:
            return [pixelwise(dgate, times(at(x), at(dy)))]
        case GateGradient(x, dy, dgate) if dgate.shape.channels > 1:
            return [summed_by_sample(times(at(x), at(dy)), x.shape, dgate)]
    return []


def summed_by_sample(value: Term, shape: Shape, y: Tensor, result: Term = GIVEN) -> Step:
    """Over the pixels of each feature map of that `shape`."""
    kernel = term("Sums", term("Values", value), term("OfSamples", STORES))
    return Step(kernel, Summed(shape, shape.area, 1, groups=None, least_items=16), ((y, result),))


def _repeated(gate: Tensor, shape: Shape) -> Term:
    if gate.shape == shape:
        return at(gate)
    return term("BySample", gate) if gate.shape.channels > 1 else term("ByPixel", gate, 0, 1, gate.shape.area == 1)
