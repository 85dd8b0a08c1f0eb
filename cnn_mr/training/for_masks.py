"""A model that a run for masks takes its first weights from. One for whole pictures gives only its trunk."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.errors import Error
from cnn_mr.models.pyramid import Pyramid, with_pyramid
from cnn_mr.training import first_layer
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.recipe import TrainingModel


class ForMasks(Pretrained):
    @cached_property
    def _network(self) -> Pyramid:
        if self.model.metadata.inputs.kind == MASKS:
            return Pyramid(self.model.recipe.fields()["layers"], self.model.checkpoint.weights)
        return with_pyramid(self.model, self.origin)

    def network_for(self, classes: Sequence[str]) -> dict[str, Any]:
        return {"layers": self._network.layers}

    def inputs_for(self, dataset: DataSet) -> Inputs:
        known, given = self.model.metadata.inputs, dataset.manifest.inputs
        if not self.model.task.takes_images:
            raise Error(f"{dataset.folder} holds masks, but {self.origin} is for {self.model.task.subject}.")
        inputs = given.changed(shape=given.shape._replace(channels=known.shape.channels))
        return first_layer.inputs_for(known, inputs, given.shape.channels)

    def carried_into(self, fresh: TrainingModel, recipe: str) -> TrainingModel:
        """Layers are matched by their names. A recipe may leave some out, or add its own."""
        known, inputs = self.model.metadata.inputs, fresh.metadata.inputs
        theirs = {node.name: node for node in self.model.graph.nodes}
        values = fresh.graph.initial_values(fresh.recipe.seed)
        weights, carried = fresh.graph.named(values), 0
        for node in fresh.graph.nodes:
            names = [f"{node.name}/{name}" for name in fresh.checkpoint.arrays_of(node.name)]
            arrays = {name: self._network.arrays[name] for name in names if name in self._network.arrays}
            if node.name in theirs and first_layer.needs_adapting(theirs[node.name], node, known, inputs):
                arrays[names[0]] = first_layer.adapted(arrays[names[0]], known, inputs, self.leading)
            fits = all(name in arrays and arrays[name].shape == weights[name].shape for name in names)
            if names and fits and not (fresh.metadata.new_head and node.name in fresh.graph.head):
                for name, array in arrays.items():
                    weights[name][...] = array
                carried += 1
            elif names and not carried:
                raise Error(
                    f"{recipe} begins with {node.name}, which {self.origin} does not have in that shape.\n"
                    "Give the layers the ids that the model has for them, or leave out --recipe."
                )
        return fresh.with_values(values)
