"""One batch through a network on both sides, kernel by kernel.

The CPU goes on from each result that the GPU stored. So rounding cannot build up, and the first difference is the
wrong kernel's own. The GPU's batch is a few samples over and over, and the CPU takes each of them once.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends import CudaBackend, NumpyBackend
from cnn_mr.backends.cuda.terms import Rounded
from cnn_mr.backends.cuda.translation.convolutions import as_convolution
from cnn_mr.graph.buffers import assign_buffers
from cnn_mr.graph.calls import Augment, Call
from cnn_mr.graph.graph import length
from cnn_mr.graph.ops.conv import ConvBackward, ConvForward, ConvGradient
from cnn_mr.graph.plan import Goal, Plan, backward_calls, forward_calls
from cnn_mr.graph.tensors import Slice, Tensor, Vector
from cnn_mr.runtime.self_check.difference import difference

SAMPLES = 3
# Of a tensor's repeats, as many are compared as fit into this many values. Sums over the batch show the others.
MOST_VALUES = 2**20
# A gradient may cancel to rounding noise. It is then judged by this share of the gradient that it came from.
CANCELLING = 1e-3
LAYERS_NAMED = 4


@dataclass(frozen=True)
class _Rounding(Call):
    """The CPU's products read the GPU's own copy of x in bfloat16."""

    writes = ("y",)

    x: Tensor
    y: Tensor


class Comparison:
    """With random weights, pixels and labels. A user's NumPy code is not run, and gives random values."""

    def __init__(self, gpu: CudaBackend, plan: Plan, goal: Goal, seed: int) -> None:
        self._gpu, self._cpu, self._plan, self._goal = gpu, NumpyBackend(precision=gpu.precision), plan, goal
        self._random, self._samples = np.random.default_rng(seed), min(SAMPLES, plan.batch)
        self._repeats, lowered = plan.batch // self._samples, plan.lowered(goal)
        [self._program] = gpu.compiled(plan, [*forward_calls(lowered), *backward_calls(lowered)])
        self._whole = gpu.bind([call for call in self._program if not call.on_host])
        places = [(own.node.name, "output", call) for own in lowered for call in own.forward]
        places += [(own.node.name, "gradient", call) for own in reversed(lowered) for call in own.backward]
        rounded = set[Tensor]()
        self._places = [(name, kind, own) for name, kind, call in places for own in self._for_the_cpu(call, rounded)]
        self._fill(seed)

    def first_difference(self) -> str | None:
        calls = assign_buffers([call.mapped(self._few) for *_, call in self._places])
        read = {tensor.name for call in calls for tensor in call.inputs()}
        last_writes = {tensor.name: number for number, call in enumerate(calls) for tensor in call.outputs()}
        stored = {own.name for call in self._program for own in call.outputs()} & read
        from_the_gpu, results = self._stored_by_the_gpu(stored), dict[str, NDArray[Any]]()
        # The layers that a tensor has passed since the last comparison. The GPU has fused those.
        passed, sizes = defaultdict[str, list[str]](list), dict[str, float]()
        for number, ((layer, kind, _), call) in enumerate(zip(self._places, calls, strict=True)):
            layers = [name for tensor in call.inputs() for name in passed[tensor.name]]
            layers += [] if isinstance(call, _Rounding) and layers else [layer]
            if kind == "gradient" and (dy := vars(call).get("dy")):
                sizes[layer] = CANCELLING * length(self._cpu.read_tensor(dy))
            if not (call.on_host or isinstance(call, _Rounding)):
                self._cpu.bind([call])(1)
            for y in call.outputs():
                passed[y.name] = layers
                if y.name not in stored or last_writes[y.name] > number:
                    continue
                while y.name not in results:
                    results.update(next(from_the_gpu))
                actual, passed[y.name] = results.pop(y.name), []
                expected = self._cpu.read_tensor(call.x if isinstance(call, _Rounding) else y)
                least = max(sizes.get(own, 0) for own in layers) if kind == "gradient" else 0
                if not call.on_host and (found := self._repeated_difference(actual, expected, least)):
                    return f"the {kind} of {_named(layers)} {found}"
                self._cpu.write_tensor(y, actual[: self._samples])
        deque(from_the_gpu, 0)  # Its last kernels store no tensor.
        return self._difference_in_vectors(sizes)

    def unrepeatable(self) -> str | None:
        """After `first_difference`, the whole graph must give the bits that its kernels gave one by one."""
        if any(call.on_host for call in self._program):
            return None
        vectors = self._plan.losses, self._plan.gradient if self._goal.goes_backward else self._plan.scores
        before = [self._gpu.read(vector).tobytes() for vector in vectors]
        self._whole(1)
        is_same = before == [self._gpu.read(vector).tobytes() for vector in vectors]
        return None if is_same else "the same batch gives other bits the second time"

    def _for_the_cpu(self, call: Call, rounded: set[Tensor]) -> list[Call]:
        product = as_convolution(call)
        if self._gpu.precision == "float32" or not isinstance(product, ConvForward | ConvBackward | ConvGradient):
            return [call]
        copies = {x: Rounded.of(x) for x in product.inputs()}
        roundings = [_Rounding(x, y) for x, y in copies.items() if x not in rounded]
        rounded.update(copies)
        return [*roundings, product.mapped(lambda value: copies.get(value, value))]

    def _few(self, value: Any) -> Any:
        return replace(value, batch=self._samples) if isinstance(value, Tensor) else value

    def _fill(self, seed: int) -> None:
        plan, graph, random, samples = self._plan, self._plan.graph, self._random, self._samples
        values = graph.initial_values(seed)
        for name, array in graph.named(values).items():
            if array.ndim == 1:  # Biases and layer scales start at about zero, which would hide what they multiply.
                array += random.uniform(0.05, 0.25, array.shape) * (
                    1 if name.endswith("/variance") else random.choice([-1, 1])
                )
        given: dict[Vector, NDArray[Any]] = dict(zip(graph.vectors, values, strict=True))
        given |= plan.loss.constants()
        given |= {plan.scale: np.full(plan.scale.size, 1 / 64), plan.offset: np.full(plan.offset.size, -2)}
        noise = random.integers(0, 128, (samples, graph.input_bytes), np.uint8)
        given[plan.pixels] = noise + random.integers(0, 128, (samples, 1), np.uint8)
        if graph.takes_features:
            given[plan.pixels] = random.standard_normal(samples * graph.input.size, np.float32).view(np.uint8)

        augmentations = np.zeros((samples, len(Augment)), np.int32)
        augmentations[:, [Augment.DOWN, Augment.MIRROR, Augment.HOLE_SIZE, Augment.SEED]] = np.arange(samples)[:, None]
        labels = random.integers(0, min(2, graph.output.channels), (samples, plan.labels.size // plan.batch))
        if plan.loss.target == "text":
            labels[:, 0], labels[:, 1:] = 0, -1
        each: dict[Vector, NDArray[Any]] = {plan.order: np.arange(samples), plan.labels: labels.ravel()}
        each[plan.augmentations] = augmentations.ravel()
        for backend, repeats in ((self._cpu, 1), (self._gpu, self._repeats)):
            own = {vector: np.tile(array, repeats) for vector, array in each.items()}
            for vector, array in (given | own | {plan.cursor: np.array([0, samples * repeats])}).items():
                if vector.size:
                    backend.write(vector, array)

    def _stored_by_the_gpu(self, wanted: set[str]) -> Iterator[dict[str, NDArray[Any]]]:
        """After each of its calls, the tensors that are then whole."""
        last_writes = {own.name: number for number, call in enumerate(self._program) for own in call.outputs()}
        for number, call in enumerate(self._program):
            if call.on_host:
                for y in call.outputs():
                    values = np.zeros((y.batch, *y.shape), np.float32)
                    own = self._random.standard_normal((self._samples, *y.shape))
                    values[: self._samples * self._repeats] = np.tile(own, (self._repeats, 1, 1, 1))
                    self._gpu.write_tensor(y, values)
            else:
                self._gpu.bind([call])(1)
            whole = (y for y in call.outputs() if y.name in wanted and last_writes[y.name] == number)
            yield {y.name: self._gpu.read_tensor(self._first_repeats(y)) for y in whole}

    def _first_repeats(self, tensor: Tensor) -> Tensor:
        repeats = min(self._repeats, max(1, MOST_VALUES // (self._samples * tensor.shape.size)))
        return replace(tensor, batch=repeats * self._samples)

    def _repeated_difference(self, actual: NDArray[Any], expected: NDArray[Any], least: float = 0.0) -> str | None:
        found = (difference(own, expected.ravel(), least) for own in actual.reshape(-1, expected.size))
        return next(filter(None, found), None)

    def _difference_in_vectors(self, sizes: dict[str, float]) -> str | None:
        plan, graph = self._plan, self._plan.graph
        for what, vector in (
            ("the loss", plan.losses),
            (f"the output of {_named([graph.nodes[-1].name])}", plan.scores),
        ):
            if vector == plan.losses or self._goal.stores_scores:
                size = vector.size // plan.batch * self._samples
                actual, expected = self._gpu.read(vector)[: size * self._repeats], self._cpu.read(vector)[:size]
                if found := self._repeated_difference(actual, expected, least=CANCELLING):
                    return f"{what} {found}"
        for number, node in enumerate(graph.nodes if self._goal.goes_backward else []):
            weights, statistics = (graph.span(own, range(number, number + 1)) for own in graph.vectors[::2])
            summed = {
                "the weights' gradient": Slice(plan.gradient, weights.start, weights.stop - weights.start),
                "a statistic": Slice(
                    plan.moments, statistics.start * 3 // 2, (statistics.stop - statistics.start) * 3 // 2
                ),
            }
            for what, place in ((what, place) for what, place in summed.items() if place.size):
                actual, expected = self._gpu.read(place) / self._repeats, self._cpu.read(place)
                if found := difference(actual, expected, sizes.get(node.name, 0)):
                    return f"{what} of {_named([node.name])} {found}"
        return None


def _named(layers: Sequence[str]) -> str:
    *others, last = [f"`{name}`" for name in dict.fromkeys(layers)][-LAYERS_NAMED:]
    return f"the fused layers {', '.join(others)} and {last}" if others else f"the layer {last}"
