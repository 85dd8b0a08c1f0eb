"""`diff`: how two checkpoints differ."""

from typing import Any

import numpy as np

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.checkpoints.run import Run
from cnn_mr.commands import command
from cnn_mr.commands.opening import open_model
from cnn_mr.commands.options import Model, StorageOptions
from cnn_mr.graph.graph import length
from cnn_mr.training.recipe_file import parse_recipe


class DiffOptions(StorageOptions):
    first: Model
    second: Model


@command
def diff(options: DiffOptions) -> dict[str, Any]:
    """Compare two checkpoints, or runs, layer by layer. Layers are matched by name."""
    places = map(options.locate, (options.first, options.second))
    a, b = (open_model(place, which=Run.meant).checkpoint for place in places)
    names = dict.fromkeys(name.partition("/")[0] for checkpoint in (a, b) for name in checkpoint.weights)
    layers = [{"name": name, **_compare(a.arrays_of(name), b.arrays_of(name))} for name in names]
    ours, theirs = _settings(a), _settings(b)
    return {
        "identical": all(layer["status"] == "same" for layer in layers),
        "iterations": [a.metadata.iteration, b.metadata.iteration],
        "weights_sha256": [a.weights_sha256, b.weights_sha256],
        "layers": layers,
        "settings": {
            key: [ours.get(key), theirs.get(key)] for key in ours | theirs if ours.get(key) != theirs.get(key)
        },
    }


def _compare(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    shapes = [list(arrays["weight"].shape) if arrays else None for arrays in (first, second)]
    if shapes[0] != shapes[1] or first.keys() != second.keys():
        status = "only in first" if not second else "only in second" if not first else "other shape"
        return {"status": status, "shapes": shapes, "change": None, "max_difference": None, "cosine": None}
    same = [array.tobytes() for array in first.values()] == [array.tobytes() for array in second.values()]
    a, b = (  # Batch normalisation's statistics count for the status, but are not weights.
        np.concatenate(
            [array.ravel() for name, array in arrays.items() if name not in ("mean", "variance")], dtype=np.float64
        )
        for arrays in (first, second)
    )
    return {
        "status": "same" if same else "changed",
        "shapes": shapes,
        "change": length(b - a) / (length(a) or 1),
        "max_difference": float(np.abs(b - a).max()),
        "cosine": float((a * b).sum() / (length(a) * length(b))) if length(a) * length(b) else None,
    }


def _settings(checkpoint: Checkpoint) -> dict[str, Any]:
    metadata = checkpoint.metadata
    flat = {**metadata.inputs.fields(), "fingerprint": metadata.fingerprint, "backend": metadata.backend}
    # Parsing fills in the keys that it does not store.
    waiting = list(parse_recipe(metadata.recipe, "the checkpoint's recipe").fields().items())
    for key, value in waiting:
        if isinstance(value, dict):
            waiting += [(f"{key}.{name}", inner) for name, inner in value.items()]
        elif key == "layers":
            flat |= {f"layers[{number}]": layer for number, layer in enumerate(value, 1)}
        else:
            flat[key] = value
    return flat
