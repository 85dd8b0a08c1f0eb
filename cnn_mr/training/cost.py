"""Estimates a run's arithmetic, in multiplications. A backward pass has twice those of a forward one."""

from typing import NamedTuple

from cnn_mr.datasets.manifest import Manifest
from cnn_mr.models import reference
from cnn_mr.training import head
from cnn_mr.training.methods.local_sgd import LocalSgd
from cnn_mr.training.recipe import TrainingModel


class Cost(NamedTuple):
    """Runs with the same `trunk` need pay only once for its `features`. `finishing` is a part of `training`."""

    trunk: str
    features: float
    training: float
    finishing: float


def cost_of(model: TrainingModel, manifest: Manifest, folds: int = 0) -> Cost:
    """With that of its folds. It reads no weight."""
    graph, recipe, metadata = model.graph, model.recipe, model.metadata
    samples, validated = manifest.samples("train"), manifest.samples("validation")
    total, whole = samples + validated, sum(node.multiplications for node in graph.nodes)
    reuses = head.reuses_features(model, total)
    forward = sum(node.multiplications for node in graph.nodes[model.frozen_cut if reuses else 0 :])
    step = forward + 2 * sum(node.multiplications for node in graph.nodes if not graph.is_frozen(node))
    fits_head = metadata.new_head and recipe.fit_head and model.task.embeds
    epochs, warm_start = 1.0, 0
    if isinstance(method := recipe.chosen_method, LocalSgd):
        epochs, warm_start = float(method.settings.epochs), 0 if fits_head else int(method.settings.warm_start)

    training = finishing = 0.0
    # A tile is scored whole, and is trained on in crops.
    crops = sum(manifest.class_counts["train"]) / samples / graph.input.area if model.task.window else 1
    epochs *= recipe.augmentation.per_tile
    for trained, held in [(samples, validated), *[(total - total / max(1, folds), total / max(1, folds))] * folds]:
        picked = min(trained, reference.KEPT) + min(held, reference.VALIDATED) if model.task.embeds else 0
        finishing += forward * (held * crops + picked + (trained if graph.statistics.size else 0))
        training += (
            recipe.stop.limit * (epochs * trained * step + held * crops * forward) + warm_start * recipe.batch * step
        )
    start = metadata.init or recipe.seed
    trunk = repr(
        (start, model.frozen_cut if reuses and recipe.freeze != "all" else 0, metadata.inputs, manifest.shards)
    )
    return Cost(trunk, total * whole if reuses or fits_head else 0, training + finishing, finishing)


class Bill:
    """What runs come to, one after another."""

    def __init__(self) -> None:
        self.total, self._trunks = 0.0, set[str]()

    def price(self, cost: Cost) -> float:
        return cost.training + (0 if cost.trunk in self._trunks else cost.features)

    def add(self, cost: Cost) -> float:
        """Returns its price."""
        self.total += (price := self.price(cost))
        if cost.features:
            self._trunks.add(cost.trunk)
        return price
