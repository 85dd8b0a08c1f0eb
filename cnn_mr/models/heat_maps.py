"""Grad-CAM (Selvaraju et al. 2017): where in an image a network has found what it answers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.numpy import NumpyBackend
from cnn_mr.datasets.source import Images
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.plan import Goal, Plan, backward_calls, forward_calls
from cnn_mr.models.inference import finite, outputs
from cnn_mr.models.model import AnyModel
from cnn_mr.runtime.engine import write_for_one_batch
from cnn_mr.runtime.host_calls import bind
from cnn_mr.tasks.task import Focus, Scores


class HeatMap(NamedTuple):
    """`heat` has a value from 0 to 1 for each position of the feature maps."""

    label: str
    heat: NDArray[np.float32]


def explained_cut(graph: Graph) -> int | None:
    """After the last feature maps that have rows and columns, but before any pooling of them."""
    cuts = [
        cut
        for cut in graph.cuts()
        if min((node := graph.nodes[cut - 1]).output[1:]) > 1 and node.name not in graph.head
        if (node.parameters or node.output[1:] == node.input[1:]) and node.kind != "dropout"
    ]
    return cuts[-1] if cuts and any(node.parameters for node in graph.nodes[: cuts[-1]]) else None


def heat_maps(
    model: AnyModel, images: Iterable[Images], count: int, foci: Callable[[Scores], Sequence[Focus]]
) -> Iterator[tuple[Scores, list[HeatMap]]]:
    """Each image's outputs, and a map for each of their `foci`. The model must have an `explained_cut`.

    The model's own back end gives the feature maps. The few nodes after them go forward and back on NumPy.
    """
    cut = explained_cut(model.graph)
    assert cut
    trunk, rest = model.half(cut, 0), _Rest(model, cut)
    for block in outputs(trunk, (image[None] for image in images), trunk.scorer(count)):
        for maps in finite(block).reshape(-1, *trunk.graph.output):
            scores = rest.forward(maps)
            yield scores, [HeatMap(label, _heat(maps, rest.gradient(weights))) for label, weights in foci(scores)]


def _heat(maps: Scores, gradient: Scores) -> NDArray[np.float32]:
    heat = np.maximum((maps * gradient.mean(axis=(1, 2), keepdims=True)).sum(axis=0), 0)
    return np.asarray(heat / (heat.max() or 1), np.float32)


class _Rest:
    """The nodes after a cut, for one sample. Only what leads to a weight that trains has a gradient, so all do."""

    def __init__(self, model: AnyModel, cut: int) -> None:
        graph = model.recipe.changed(freeze=None, statistics="frozen").graph(model.task)
        plan, self._backend = Plan(graph, model.recipe.loss, batch=1, steps=1), NumpyBackend()
        write_for_one_batch(self._backend, plan, graph.flat(model.checkpoint.weights))
        lowered = plan.lowered(Goal.DIFFERENTIATE)
        del lowered[-1].forward[-1]  # The loss.
        self._maps, self._last = lowered[cut - 1], lowered[-1]
        self._forward, self._backward = (
            bind(self._backend, calls(lowered[cut:]), 1, model.checkpoint.code)
            for calls in (forward_calls, backward_calls)
        )

    def forward(self, maps: Scores) -> Scores:
        self._backend.write_tensor(self._maps.y, maps[None])
        self._forward(1)
        scores = self._backend.read_tensor(self._last.y)[0, :, 0]
        return finite(scores[:, 0] if scores.shape[1] == 1 else scores)

    def gradient(self, weights: NDArray[np.float32]) -> Scores:
        assert self._last.dy
        assert self._maps.dy
        self._backend.write_tensor(self._last.dy, weights.reshape(1, *self._last.dy.shape))
        self._backward(1)
        return np.asarray(self._backend.read_tensor(self._maps.dy)[0])
