"""What is chosen where the user names no network, or no way to fine-tune one. It was chosen on validation data."""

import math
from typing import Any, NamedTuple

from cnn_mr.datasets.manifest import Manifest
from cnn_mr.tasks.task import Task

PRETRAINED = "timm/convnext_tiny.fb_in22k_ft_in1k"
FASTEST = 1e-3


class _Pace(NamedTuple):
    """For up to this many `shards`. The more replicas, the fewer steps each takes, and the less noise is in their mean.

    A high `beta1` would only carry a replica's first gradient too far, in the few steps that it takes.
    """

    shards: float
    learning_rate: float
    outer_momentum: float
    decay: float = 1.0
    beta1: float = 0.0
    warm_up: int = 0


_PACES = [
    _Pace(1, learning_rate=3e-4, outer_momentum=0.0),
    _Pace(4, learning_rate=4e-4, outer_momentum=0.4),
    _Pace(16, learning_rate=1e-3, outer_momentum=0.7, beta1=0.6, warm_up=8),
    _Pace(math.inf, learning_rate=4e-4, outer_momentum=0.8, decay=0.3),
]


def for_fine_tuning(manifest: Manifest, task: Task, head_alone: bool, with_optimizer: bool) -> dict[str, Any]:
    """The keys of the recipe for a network that was pretrained elsewhere."""
    pace = next(pace for pace in _PACES if len(manifest.shards) <= pace.shards)
    outer = {"momentum": pace.outer_momentum}
    local_sgd: dict[str, Any] = {"epochs": 1, "warm_start": 0, "decay": pace.decay, "outer": outer}
    if with_optimizer:
        learning_rate = round(min(pace.learning_rate * task.fine_tuning_haste, FASTEST), 9)
        inner = {"type": "adamw", "learning_rate": learning_rate, "beta1": pace.beta1, "weight_decay": 0.05}
        local_sgd |= {"inner": inner, "first_layer": 0.05, "warm_up": pace.warm_up}
    return {
        "statistics": "frozen",
        "head_penalty": 1.0 if head_alone else task.fine_tuning_head_penalty,
        "batch": 16,
        "augmentation": {"resized_crop": 0.5, "flip": True} if manifest.is_photographic else {},
        "local_sgd": local_sgd,
        "stop": {"iterations": 1 if head_alone else 4},
    }
