"""Translates a plan's calls into steps. A call that has none keeps its ordinary kernel."""

from collections.abc import Sequence

from cnn_mr.backends.backend import Precision
from cnn_mr.backends.cuda.translation import convolutions, normalisations, pixelwise, pooling
from cnn_mr.backends.cuda.translation.stretch import Stretch
from cnn_mr.graph.calls import Call
from cnn_mr.graph.ops.pool import PoolBackward

_TRANSLATORS = convolutions.steps, normalisations.steps, pooling.steps, pixelwise.steps


def translated(stretches: Sequence[Sequence[Call]], precision: Precision) -> list[list[Call]]:
    """The stretches run one after another, so a backward pass can use what the forward pass prepared."""
    unpooled = {call.x for calls in stretches for call in calls if isinstance(call, PoolBackward)}
    made, results = set[object](), []
    for calls in stretches:
        stretch = Stretch(precision, unpooled, made)
        for call in calls:
            steps = next(filter(None, (translator(call, stretch) for translator in _TRANSLATORS)), [call])
            stretch.entries.extend(steps)
        results.append([*stretch.preparations, *stretch.entries])
    return results
