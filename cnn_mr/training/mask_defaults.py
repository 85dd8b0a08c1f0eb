"""The defaults for masks. Figures were chosen on CamVid's validation split."""

import math
from typing import Any, NamedTuple

from cnn_mr.datasets.manifest import Manifest
from cnn_mr.graph.graph import Graph

TRUNK = "timm/mobilenetv3_large_100.ra_in1k"
# From this many weights on, a pretrained network is large. It knows more, and each of its steps costs more.
LARGE_WEIGHTS = 10_000_000
# However many tiles there are, the crops cover their labelled pixels this often.
LEAST_COVERS = 3
# For one shard, as a multiple of a schedule's `crops`.
PLENTY = 15


class _Schedule(NamedTuple):
    """A run takes `crops` times the root of the number of crops that would cover the labelled pixels once."""

    crops: int
    iterations: int
    batch: int
    learning_rate: float
    first_layer: float
    warm_up: int


_FOR_SMALL = _Schedule(crops=480, iterations=10, batch=8, learning_rate=3e-3, first_layer=0.5, warm_up=50)
_FOR_LARGE = _Schedule(crops=288, iterations=4, batch=4, learning_rate=1e-3, first_layer=0.15, warm_up=20)


def for_masks(manifest: Manifest, start: Graph | None) -> dict[str, Any]:
    """All but the layers. An iteration is an epoch, and the crops that an epoch takes of each tile set the length."""
    row, outer_momentum = _FOR_LARGE if start and start.size >= LARGE_WEIGHTS else _FOR_SMALL, 0.0
    tiles, shards = manifest.samples("train"), len(manifest.shards)
    covering = max(tiles, sum(manifest.class_counts["train"]) / manifest.inputs.shape.area)
    crops = max(row.crops * math.sqrt(covering), LEAST_COVERS * covering)
    if shards > 1:  # Replicas lack steps, so they get smaller batches, and more crops unless they have plenty.
        crops = max(crops, min(crops * math.sqrt(shards), PLENTY * row.crops * shards))
        row, outer_momentum = row._replace(iterations=2 * row.iterations, batch=4), 0.7 if shards > 2 else 0.5
    per_tile = max(1, round(crops / row.iterations / tiles))
    return {
        "batch": row.batch,
        "augmentation": {"per_tile": per_tile, "rescale": 1.4, "by_class": 0.3, "jitter": 0.2, "flip": True},
        "local_sgd": {
            "inner": {"type": "adamw", "learning_rate": row.learning_rate, "weight_decay": 0.05},
            "outer": {"momentum": outer_momentum},
            "epochs": 1,
            "warm_start": 0,
            "warm_up": row.warm_up,
            "decay": 0.8,
            "first_layer": row.first_layer if start else 1.0,
            "carry_squares": True,
            "scale_short_batches": True,
        },
        "stop": {"iterations": row.iterations},
    }
