"""`inspect`: what a checkpoint or a data set holds."""

from typing import Annotated, Any

from cnn_mr.commands import command
from cnn_mr.commands.opening import open_model
from cnn_mr.commands.options import StorageOptions
from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.models.model import AnyModel
from cnn_mr.options import (
    Address,
    Argument,
)
from cnn_mr.reports.layers import describe_layers

ESTIMATED = (
    "batch normalisation has only estimated statistics, since the run has not ended. "
    "A command that needs its answers measures them first"
)


class InspectOptions(StorageOptions):
    path: Annotated[Address, Argument("A checkpoint, a run or a data set.", "CHECKPOINT|DATASET")]


@command
def inspect(options: InspectOptions) -> dict[str, Any]:
    """Show a checkpoint's layers and history, or a data set's classes.

    Of a run, it shows the latest checkpoint.
    """
    place = options.locate(options.path)
    if MANIFEST in (found := place.look()).names:
        return describe_dataset(DataSet.open(place, found))
    return describe_model(open_model(place, found))


def describe_dataset(dataset: DataSet) -> dict[str, Any]:
    manifest = dataset.manifest
    return {
        "kind": manifest.inputs.kind,
        "classes": list(manifest.inputs.classes),
        "shape": list(manifest.inputs.shape),
        **_units(manifest.inputs),
        "photographs": manifest.holds == "photographs",
        "shards": len(manifest.shards),
        "splits": {
            split: {
                "samples": manifest.samples(split),
                **({"pictures": manifest.pictures[split]} if manifest.pictures else {}),
                "class_counts": dict(zip(manifest.inputs.classes, counts, strict=True)),
            }
            for split, counts in manifest.class_counts.items()
        },
        "fingerprint": manifest.fingerprint,
    }


def describe_model(model: AnyModel) -> dict[str, Any]:
    checkpoint, metadata, layers = model.checkpoint, model.metadata, describe_layers(model)
    warnings = [f"{layer['name']} is {warning}" for layer in layers for warning in layer["warnings"]]
    return {
        "iteration": metadata.iteration,
        "stopped": metadata.stopped,
        "weights_sha256": checkpoint.weights_sha256,
        "kind": metadata.inputs.kind,
        "classes": list(metadata.inputs.classes),
        "shape": list(metadata.inputs.shape),
        "resizing": metadata.inputs.resizing and metadata.inputs.resizing.fields(),
        **_units(metadata.inputs),
        "temperature": metadata.temperature,
        "shifts": dict(zip(metadata.inputs.classes, metadata.shifts, strict=False)),
        "thresholds": dict(zip(metadata.inputs.classes, metadata.thresholds, strict=False)),
        "origin": metadata.origin and metadata.origin.fields(),
        "choices": [choice.fields() for choice in metadata.choices],
        "parameters": sum(layer["parameters"] for layer in layers),
        "backend": metadata.backend,
        "fingerprint": metadata.fingerprint,
        "best_iteration": checkpoint.best_iteration(),
        "layers": layers,
        "warnings": warnings + [ESTIMATED] * metadata.estimated_statistics,
        "history": [record.fields() for record in metadata.history],
        "recipe": metadata.recipe,
    }


def _units(inputs: Inputs) -> dict[str, Any]:
    units = zip(inputs.classes, inputs.units, strict=False)
    targets = {name: {"mean": mean, "deviation": deviation} for name, (mean, deviation) in units}
    return inputs.levels.described() | ({"targets": targets} if targets else {})
