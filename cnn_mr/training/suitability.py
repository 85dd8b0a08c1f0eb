"""Refuses a recipe that would run on a data set, but could not learn from it."""

from cnn_mr.datasets.augmentation import Augmentation, in_pixels
from cnn_mr.datasets.manifest import KINDS, Kind
from cnn_mr.errors import Error
from cnn_mr.network.layers import Conv, Dense, GlobalAveragePool, Pool, Recurrence
from cnn_mr.network.losses import Ctc
from cnn_mr.network.network import Network, PlacedLayer
from cnn_mr.network.plan import Task
from cnn_mr.training.recipe import Recipe

# The driver holds them all.
MAX_CARRIED_WEIGHTS = 2**28


def check(recipe: Recipe, network: Network, kind: Kind, shards: int) -> None:
    if recipe.truncate and not recipe.takes_local_steps and not recipe.full_batch.optimizer.sliceable:
        raise Error(
            "lbfgs needs exact gradients, so they cannot be truncated.\nChoose another optimizer, such as adam."
        )
    if (recipe.truncate or recipe.method == "ring") and shards * network.size > MAX_CARRIED_WEIGHTS:
        raise Error(
            f"a checkpoint would hold {network.size:,} weights for each of {shards:,} shards, past the limit of "
            f"{MAX_CARRIED_WEIGHTS:,} in all.\nUse fewer shards, or local-sgd without truncation."
        )
    if isinstance(recipe.loss, Ctc) != (kind == "texts"):
        raise Error(f"the loss {recipe.loss.type} is not for {KINDS[kind]}.\nLeave out `loss`.")
    layout = recipe.pipeline.layout(network)
    parts = layout.micro_batches if layout and recipe.task is Task.TRAIN else 1
    for placed in network.layers:
        if recipe.batch // parts * placed.input.size == placed.normalised_maps:
            remedy = "Use a larger batch" + ", or fewer micro-batches" * (parts > 1)
            raise Error(f"{placed.name} would normalise a single value, which leaves nothing of it.\n{remedy}.")
        if kind == "language" and _looks_ahead(placed):
            raise Error(f"{placed.name} would see later characters, which a language model is to foretell.")
    if (side := in_pixels(recipe.augmentation.cutout, network.input)) >= 2 * max(network.input[1:]):
        raise Error(f"a cutout of {side} would blank the whole of every {network.input} image.")
    if kind == "language" and recipe.augmentation != Augmentation():
        raise Error("augmentation is for images, not for a running text.")
    if kind == "texts" and recipe.augmentation.flip:
        raise Error("augmentation.flip would mirror the texts.")


def _looks_ahead(placed: PlacedLayer) -> bool:
    match layer := placed.layer:
        case Conv():
            return layer.window(placed.input).width > 1 or placed.output.width != placed.input.width
        case Recurrence():
            return layer.bidirectional or placed.output.width != placed.input.width
    return isinstance(layer, Dense | Pool | GlobalAveragePool)
