"""`inspect`: what a checkpoint or a data set holds."""

from typing import Any

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.checkpoints.run import open_checkpoint
from cnn_mr.commands import StrPath
from cnn_mr.commands.arguments import checked
from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.reports.layers import describe_layers
from cnn_mr.training.recipe_file import model_of


@checked
def inspect(path: StrPath, *, conf_path: StrPath | None = None) -> dict[str, Any]:
    """Describe a checkpoint, a run's latest checkpoint, or a data set."""
    place = Configuration(conf_path).storage.locate(path)
    if MANIFEST in (found := place.look()).names:
        return describe_dataset(DataSet.open(place, found))
    return describe_checkpoint(open_checkpoint(place, found))


def describe_dataset(dataset: DataSet) -> dict[str, Any]:
    manifest = dataset.manifest
    return {
        "kind": manifest.inputs.kind,
        "classes": list(manifest.inputs.classes),
        "shape": list(manifest.inputs.shape),
        "shards": len(manifest.shards),
        "splits": {
            split: {
                "samples": manifest.samples(split),
                "class_counts": dict(zip(manifest.inputs.classes, counts, strict=True)),
            }
            for split, counts in manifest.class_counts.items()
        },
        "fingerprint": manifest.fingerprint,
    }


def describe_checkpoint(checkpoint: Checkpoint) -> dict[str, Any]:
    metadata, layers = checkpoint.metadata, describe_layers(model_of(checkpoint))
    return {
        "iteration": metadata.iteration,
        "stopped": metadata.stopped,
        "weights_sha256": checkpoint.weights_sha256,
        "kind": metadata.inputs.kind,
        "classes": list(metadata.inputs.classes),
        "shape": list(metadata.inputs.shape),
        "parameters": sum(layer["parameters"] for layer in layers),
        "backend": metadata.backend,
        "fingerprint": metadata.fingerprint,
        "best_iteration": checkpoint.best_iteration(),
        "layers": layers,
        "warnings": [f"{layer['name']} is {warning}" for layer in layers for warning in layer["warnings"]],
        "history": [record.fields() for record in metadata.history],
        "recipe": metadata.recipe,
    }
