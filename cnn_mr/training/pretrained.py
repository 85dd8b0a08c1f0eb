"""A model that a new run takes its first weights from."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from cnn_mr.checkpoints.checkpoint import Checkpoint, Metadata, Origin
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.errors import Error
from cnn_mr.graph.wiring import Node
from cnn_mr.models.importing.imported import Imported
from cnn_mr.models.model import Model
from cnn_mr.tasks import task_for
from cnn_mr.training import first_layer
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import parse_recipe


def model_of_imported(imported: Imported, origin: Origin) -> TrainingModel:
    recipe = parse_recipe({"layers": imported.layers, "loss": imported.loss, "statistics": "frozen"}, origin.name)
    task = task_for(imported.inputs)
    try:
        graph = recipe.graph(task)
    except Error as error:
        raise Error(f"{origin.name}: {error}") from error
    values = graph.zeros()
    for name, view in (weights := graph.named(values)).items():
        given = imported.arrays.get(name, np.empty(0))
        if given.size != view.size or not np.isfinite(given).all():
            raise Error(f"{origin.name} is damaged: {name} should be {view.size:,} finite numbers.")
        view[...] = given.reshape(view.shape)
    metadata = Metadata(
        recipe=recipe.fields(),
        inputs=task.inputs,
        fingerprint="",
        shards=1,
        backend="auto",
        origin=origin,
        temperature=imported.temperature,
        shifts=imported.shifts,
        thresholds=imported.thresholds,
    )
    return Model(Checkpoint(metadata, weights), recipe, task, graph, values)


@dataclass(frozen=True)
class Pretrained:
    """If pictures have more bands than it knows, its first filters go to the `leading` ones, or else the first."""

    model: TrainingModel
    origin: str
    leading: Sequence[int] = ()

    def network_for(self, classes: Sequence[str]) -> dict[str, Any]:
        """The keys of its recipe that make the network, with a head and a loss for these classes."""
        graph, outputs, known = self.model.graph, self.model.task.outputs, self.model.metadata.inputs.classes
        stored = self.model.recipe.fields()
        fields = {name: stored[name] for name in ("layers", "loss", "preprocessing")}
        for node in (node for node in graph.nodes if node.name in graph.head and node.op.mixes_channels):
            layer = fields["layers"][node.entry]
            if layer["type"] == node.kind and layer.get("units") == outputs:
                layer["units"] = "classes"
            elif layer["type"] == node.kind and layer.get("channels") == outputs:
                layer["channels"] += len(classes) - len(known)
        if (alpha := fields["loss"].get("alpha")) and classes != known:
            fields["loss"]["alpha"] = alpha[0] if isinstance(alpha, list) and len(set(alpha)) == 1 else "balanced"
        return fields

    def inputs_for(self, dataset: DataSet) -> Inputs:
        """The weights expect their own normalisation, and are shown photographs as they were before.

        Stored pixels keep their size. They were stretched to it, so the pictures that come later must be too.
        """
        known, given = self.model.metadata.inputs, dataset.manifest.inputs
        inputs = known.changed(classes=given.classes, levels=given.levels, label_type=given.label_type)
        if self.model.task.takes_images:
            inputs = first_layer.inputs_for(known, inputs, given.shape.channels)
        if self.model.task.takes_photographs and task_for(given).takes_photographs and self.needs_new_head(given):
            inputs = inputs.changed(kind=given.kind, units=given.units)
        if given.resizing:
            inputs = inputs.changed(resizing=(known.resizing or Resizing()).changed(is_assumed=False))
        elif self.model.task.takes_images:
            is_converted = given.shape.channels != inputs.shape.channels
            shape = given.shape._replace(channels=inputs.shape.channels)
            inputs = inputs.changed(shape=shape, resizing=Resizing() if is_converted else None)
        task = task_for(inputs.changed(classes=known.classes))
        task.check_fine_tuning(task_for(given), self.origin, dataset.folder)
        return inputs

    def needs_new_head(self, inputs: Inputs) -> bool:
        known = self.model.for_labels(inputs.classes).metadata.inputs
        return (inputs.kind, inputs.classes) != (known.kind, known.classes)

    def carried_into(self, fresh: TrainingModel, recipe: str) -> TrainingModel:
        """Layers are matched by the ids that both recipes have, and otherwise in their order."""
        ids = {layer.id for layer in self.model.recipe.layers} & {layer.id for layer in fresh.recipe.layers}
        old, new = (_to_match(model, ids, not fresh.metadata.new_head) for model in (self.model, fresh))
        weights = dict(fresh.checkpoint.weights)
        known, inputs = self.model.metadata.inputs, fresh.metadata.inputs
        for theirs, ours in zip_longest(old, new):
            if theirs and ours and first_layer.needs_adapting(theirs, ours, known, inputs):
                arrays = self.model.checkpoint.arrays_of(theirs.name)
                arrays = {**arrays, "weight": first_layer.adapted(arrays["weight"], known, inputs, self.leading)}
                weights |= {f"{ours.name}/{name}": array for name, array in arrays.items()}
                continue
            if not (theirs and ours and theirs.kind == ours.kind and _form(theirs) == _form(ours)):
                if theirs and ours and theirs.op == ours.op and fresh.graph.input != self.model.graph.input:
                    raise self._needs_own_size(ours.name, fresh)
                raise Error(
                    f"{recipe} has {_described(ours) or 'no layer'} where {self.origin} has "
                    f"{_described(theirs) or 'none'}.\nLeave out --recipe, to fine-tune the checkpoint's own network."
                )
            for name, array in self.model.checkpoint.arrays_of(theirs.name).items():
                weights[f"{ours.name}/{name}"] = array
        return fresh.with_values(fresh.graph.flat(weights))

    def _needs_own_size(self, layer: str, fresh: TrainingModel) -> Error:
        shape = self.model.graph.input
        return Error(
            f"the input would be images of {fresh.graph.input}, but {self.origin} takes {shape}, since the weights of "
            f"{layer} depend on the size.\nPass --size {shape.height}x{shape.width}."
        )


def _to_match(model: TrainingModel, ids: Set[str | None], with_head: bool) -> list[Node]:
    graph, layers = model.graph, model.recipe.layers
    nodes = [node for node in graph.nodes if node.parameters and (with_head or node.name not in graph.head)]
    return sorted(nodes, key=lambda node: (layers[node.entry].id or "") if layers[node.entry].id in ids else "")


def _form(node: Node) -> str:
    user_class = f"({node.op.fields()['name']}) " if node.op.user_modules() else ""
    unbiased = node.op.mixes_channels and len(node.parameters) == 1
    return f"{user_class}of {node.parameters[0].shape}{' without a bias' * unbiased}"


def _described(node: Node | None) -> str:
    return f"{node.name} {_form(node)}" if node else ""
