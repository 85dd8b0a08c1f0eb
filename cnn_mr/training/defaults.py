"""What is chosen where the user names no network, or no way to fine-tune one. It was chosen on validation data."""

from typing import Any

from cnn_mr.datasets.manifest import Manifest

PRETRAINED = "timm/convnext_tiny.fb_in22k_ft_in1k"


def for_fine_tuning(manifest: Manifest, head_alone: bool) -> dict[str, Any]:
    """The keys of the recipe for a network that was pretrained elsewhere."""
    inner = {"type": "adamw", "learning_rate": 1e-4, "weight_decay": 0.05}
    return {
        "loss": {"type": "cross_entropy", "label_smoothing": 0.1},
        "statistics": "frozen",
        "batch": 16,
        "augmentation": {"resized_crop": 0.5, "flip": True}
        if manifest.holds == "photographs" and manifest.inputs.is_large
        else {},
        "local_sgd": {"inner": inner, "epochs": 1, "warm_start": 0, "decay": 1.0},
        "stop": {"iterations": 1 if head_alone else 5},
    }
