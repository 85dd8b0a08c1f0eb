"""Rebuilds large matrices as products of two thin ones, by truncating their singular value decompositions."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.graph.graph import Graph
from cnn_mr.graph.ops.layer import Layer
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.plan import Goal, forward_calls
from cnn_mr.graph.wiring import Node
from cnn_mr.models.model import AnyModel, Model, RecipeType, model_from
from cnn_mr.runtime.engine import write_for_one_batch
from cnn_mr.runtime.host_calls import bind

# A matrix that would get less is too small to gain, and loses most.
LEAST_RANK = 16
ROUNDS, ROUND_SECONDS = 15, 0.01


class Rebuilt(NamedTuple):
    """`entry` is the layer's place in the recipe. `weights` counts them before and after."""

    name: str
    entry: int
    rank: int
    weights: tuple[int, int]


def ranks(model: Model[RecipeType], share: float) -> dict[str, int]:
    """By node, the rank at which its matrices' factors take that `share` of their size. The last one stays whole."""
    found = {}
    for node in [node for node in model.graph.nodes if node.parameters][:-1]:
        if model.recipe.layers[node.entry].rank_key(node.kind):
            sides = node.op.matrices(model.checkpoint.arrays_of(node.name)["weight"]).shape[1:]
            found[node.name] = int(share * math.prod(sides) / sum(sides))
    return {name: rank for name, rank in found.items() if rank >= LEAST_RANK}


def factored(old: Model[RecipeType], share: float) -> tuple[Model[RecipeType], list[Rebuilt]]:
    layers: list[Layer] = list(old.recipe.layers)
    factors, rebuilt, by_node = {}, [], ranks(old, share)
    for node in old.graph.nodes:
        if (rank := by_node.get(node.name)) and (key := old.recipe.layers[node.entry].rank_key(node.kind)):
            matrices = node.op.matrices(old.checkpoint.arrays_of(node.name)["weight"])
            layers[node.entry] = layers[node.entry].changed(**{key: rank})
            left, right = factors[node.name] = _factors(matrices, rank)
            rebuilt.append(Rebuilt(node.name, node.entry, rank, (matrices.size, left.size + right.size)))

    recipe = old.recipe.changed(layers=tuple(layers), freeze=None)
    graph = recipe.graph(old.task)
    weights, counterparts = graph.named(graph.initial_values(0)), _by_role(graph)
    for role, node in _by_role(old.graph).items():
        arrays, now = old.checkpoint.arrays_of(node.name), counterparts[role]
        if node.name in factors:
            arrays["weight"], before = node.op.from_factors(*factors[node.name])
            if before is not None:
                weights[f"{now.sources[0]}/weight"].flat[:] = before.ravel()
        for name, array in arrays.items():
            weights[f"{now.name}/{name}"].flat[:] = array.ravel()
    checkpoint = Checkpoint(
        old.metadata.changed(recipe=recipe.fields()), weights, code=old.checkpoint.code, seen=old.checkpoint.seen
    )
    return model_from(checkpoint, recipe), rebuilt


def _factors(matrices: Array, rank: int) -> tuple[Array, Array]:
    """Of equal size, so that fine-tuning moves both alike."""
    left, values, right = np.linalg.svd(matrices.astype(np.float64), full_matrices=False)
    roots = np.sqrt(values[:, None, :rank])
    return left[:, :, :rank] * roots, roots.mT * right[:, :rank]


def _by_role(graph: Graph) -> dict[tuple[int, str, int], Node]:
    """By their layer and their kind within it. Names would not do, since a new factor may take another's number."""
    seen, nodes = Counter[tuple[int, str]](), {}
    for node in graph.nodes:
        seen[node.entry, node.kind] += 1
        nodes[node.entry, node.kind, seen[node.entry, node.kind]] = node
    return nodes


def seconds_a_sample(models: Sequence[AnyModel], entries: Collection[int]) -> list[tuple[float, float]]:
    """Forward passes on one thread: through these layers of the recipe, and through all. The models alternate.

    Noise only ever adds, so the least time counts.
    """
    timers = []
    for model in models:
        backend, plan = model.backend(), model.plan()
        write_for_one_batch(backend, plan, model.values)
        lowered = plan.lowered(Goal.PREDICT)
        del lowered[0].forward[0], lowered[-1].forward[-1]  # Loading the batch and storing the scores.
        for chosen in ([layer for layer in lowered if layer.node.entry in entries], lowered):
            [calls] = backend.compiled(plan, forward_calls(chosen))
            timers.append((backend, bind(backend, calls, 1, model.checkpoint.code), plan.batch))

    least = [math.inf] * len(timers)
    for _ in range(ROUNDS):
        for number, (backend, replay, batch) in enumerate(timers):
            times, start = max(1, int(ROUND_SECONDS / (least[number] * batch))), backend.mark()
            replay(times)
            least[number] = min(least[number], backend.seconds(start, backend.mark()) / times / batch)
    return list(zip(least[::2], least[1::2], strict=True))
