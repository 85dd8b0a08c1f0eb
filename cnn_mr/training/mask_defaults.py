"""The defaults for masks. Figures were chosen on CamVid's validation split."""

import math
from typing import Any, NamedTuple

from cnn_mr.datasets.manifest import Manifest

TRUNK = "timm/mobilenetv3_large_100.ra_in1k"
BATCH = 8
# A run takes this many crops times the root of the number that would cover the labelled pixels, or these many covers.
CROPS_BY_ROOT, LEAST_COVERS = 700, 3


class _Schedule(NamedTuple):
    """For up to this many `shards`."""

    shards: float
    learning_rate: float
    outer_momentum: float
    iterations: int


_SCHEDULES = [_Schedule(1, 2e-3, 0.0, 10), _Schedule(math.inf, 2e-3, 0.6, 20)]


def for_masks(manifest: Manifest) -> dict[str, Any]:
    """All but the layers. An iteration is an epoch, and the crops that an epoch takes of each tile set the length."""
    shards, tiles = len(manifest.shards), manifest.samples("train")
    row = next(row for row in _SCHEDULES if shards <= row.shards)
    covering = max(tiles, sum(manifest.class_counts["train"]) / manifest.inputs.shape.area)
    crops = max(CROPS_BY_ROOT * math.sqrt(covering), LEAST_COVERS * covering)
    per_tile = max(1, round(crops / row.iterations / tiles))
    return {
        "statistics": "frozen",
        "batch": BATCH,
        "augmentation": {"per_tile": per_tile, "rescale": 1.4, "by_class": 0.3, "jitter": 0.2, "flip": True},
        "local_sgd": {
            "inner": {"type": "adamw", "learning_rate": row.learning_rate, "weight_decay": 0.05},
            "outer": {"momentum": row.outer_momentum},
            "epochs": 1,
            "warm_start": 0,
            "warm_up": 50,
            "decay": 0.8,
            "first_layer": 0.1,
            "carry_squares": True,
            "scale_short_batches": True,
        },
        "stop": {"iterations": row.iterations},
    }
