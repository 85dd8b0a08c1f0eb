"""`diff`: how two checkpoints differ."""

from typing import Any

import numpy as np

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.checkpoints.run import open_checkpoint
from cnn_mr.commands import StrPath
from cnn_mr.commands.arguments import checked
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.network.network import length


@checked
def diff(first: StrPath, second: StrPath, *, conf_path: StrPath | None = None) -> dict[str, Any]:
    """Compare two checkpoints, or runs' latest, layer by layer. Layers are matched by name."""
    storage = Configuration(conf_path).storage
    a, b = (open_checkpoint(storage.locate(it)) for it in (first, second))
    names = dict.fromkeys(name.partition("/")[0] for it in (a, b) for name in it.weights)
    layers = [{"name": name, **_compare(a.arrays_of(name), b.arrays_of(name))} for name in names]
    ours, theirs = _settings(a), _settings(b)
    return {
        "identical": all(it["status"] == "same" for it in layers),
        "iterations": [a.facts.iteration, b.facts.iteration],
        "weights_sha256": [a.weights_sha256, b.weights_sha256],
        "layers": layers,
        "settings": {
            key: [ours.get(key), theirs.get(key)] for key in ours | theirs if ours.get(key) != theirs.get(key)
        },
    }


def _compare(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    shapes = [list(it["weight"].shape) if it else None for it in (first, second)]
    if shapes[0] != shapes[1]:
        status = "only in first" if not second else "only in second" if not first else "other shape"
        return {"status": status, "shapes": shapes, "change": None, "max_difference": None, "cosine": None}
    same = [it.tobytes() for it in first.values()] == [it.tobytes() for it in second.values()]
    a, b = (  # Batch normalisation's statistics count for the status, but are not weights.
        np.concatenate([it[name].ravel() for name in ("weight", "bias") if name in it], dtype=np.float64)
        for it in (first, second)
    )
    return {
        "status": "same" if same else "changed",
        "shapes": shapes,
        "change": length(b - a) / (length(a) or 1),
        "max_difference": float(np.abs(b - a).max()),
        "cosine": float((a * b).sum() / (length(a) * length(b))) if length(a) * length(b) else None,
    }


def _settings(checkpoint: Checkpoint) -> dict[str, Any]:
    facts = checkpoint.facts
    flat = {**facts.inputs.model_dump(mode="json"), "fingerprint": facts.fingerprint, "backend": facts.backend}
    waiting = list(facts.recipe.items())
    for key, value in waiting:
        if isinstance(value, dict):
            waiting += [(f"{key}.{name}", it) for name, it in value.items()]
        elif key == "layers":
            flat |= {f"layers[{number}]": layer for number, layer in enumerate(value, 1)}
        else:
            flat[key] = value
    return flat
