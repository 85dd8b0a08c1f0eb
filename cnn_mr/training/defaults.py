"""What is chosen where the user names no network, or no way to fine-tune one. It was chosen on validation data."""

import math
from typing import Any

from cnn_mr.datasets.manifest import Manifest

PRETRAINED = "timm/convnext_tiny.fb_in22k_ft_in1k"

# (Up to this many shards, learning rate, outer momentum, decay.) The more replicas, the fewer steps each takes, and
# the less noise is left in their mean.
_BY_SHARDS = [(1, 3e-4, 0.0, 1.0), (4, 4e-4, 0.4, 1.0), (16, 5e-4, 0.5, 1.0), (math.inf, 4e-4, 0.8, 0.3)]


def for_fine_tuning(manifest: Manifest, head_alone: bool, with_optimizer: bool) -> dict[str, Any]:
    """The keys of the recipe for a network that was pretrained elsewhere."""
    _, learning_rate, momentum, decay = next(row for row in _BY_SHARDS if len(manifest.shards) <= row[0])
    local_sgd: dict[str, Any] = {"epochs": 1, "warm_start": 0, "decay": decay, "outer": {"momentum": momentum}}
    if with_optimizer:
        # In the few steps that a replica takes, momentum would only carry its first gradient too far.
        inner = {"type": "adamw", "learning_rate": learning_rate, "beta1": 0, "weight_decay": 0.05}
        local_sgd |= {"inner": inner, "first_layer": 0.05}
    are_photographs = manifest.holds == "photographs" and manifest.inputs.is_large
    return {
        "loss": {"type": "cross_entropy", "label_smoothing": 0.1},
        "statistics": "frozen",
        "batch": 16,
        "augmentation": {"resized_crop": 0.5, "flip": True} if are_photographs else {},
        "local_sgd": local_sgd,
        "stop": {"iterations": 1 if head_alone else 4},
    }
