"""A model that a new run takes its first weights from."""

from collections.abc import Set
from dataclasses import dataclass
from itertools import zip_longest

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.errors import Error
from cnn_mr.graph.wiring import Node
from cnn_mr.tasks import task_for
from cnn_mr.training.recipe import Recipe, TrainingModel
from cnn_mr.training.recipe_file import parse_recipe


@dataclass(frozen=True)
class Pretrained:
    model: TrainingModel
    origin: str

    def recipe(self, classes: tuple[str, ...]) -> Recipe:
        """Its network and optimisers. What followed from its own data or run goes back to the default."""
        recipe, graph = self.model.recipe, self.model.graph
        fields = {name: recipe.fields()[name] for name in ("layers", "loss", "statistics", "batch", "augmentation")}
        fields |= {name: section.transferable() for name, section in recipe.sections().items()}
        for node in (node for node in graph.nodes if node.name in graph.head and node.op.mixes_channels):
            layer = fields["layers"][node.entry]
            if layer["type"] == node.kind and layer.get("units") == self.model.task.outputs:
                layer["units"] = "classes"
        if (alpha := fields["loss"].get("alpha")) and classes != self.model.metadata.inputs.classes:
            fields["loss"]["alpha"] = alpha[0] if isinstance(alpha, list) and len(set(alpha)) == 1 else "balanced"
        return parse_recipe(fields, self.origin)

    def inputs_for(self, dataset: DataSet) -> Inputs:
        """The weights expect the normalisation that they were trained with."""
        self.model.task.check_fine_tuning(task_for(dataset.manifest.inputs), self.origin, dataset.folder)
        return self.model.metadata.inputs.changed(classes=dataset.manifest.inputs.classes)

    def needs_new_head(self, fresh: TrainingModel) -> bool:
        return fresh.metadata.inputs.classes != self.model.metadata.inputs.classes

    def carried_into(self, fresh: TrainingModel, recipe: str) -> TrainingModel:
        """Layers are matched by the ids that both recipes have, and otherwise in their order."""
        ids = {layer.id for layer in self.model.recipe.layers} & {layer.id for layer in fresh.recipe.layers}
        old, new = (_to_match(model, ids, not self.needs_new_head(fresh)) for model in (self.model, fresh))
        weights = dict(fresh.checkpoint.weights)
        for theirs, ours in zip_longest(old, new):
            if not (theirs and ours and theirs.kind == ours.kind and _form(theirs) == _form(ours)):
                raise Error(
                    f"{recipe} has {_described(ours) or 'no layer'} where {self.origin} has "
                    f"{_described(theirs) or 'none'}.\nLeave out --recipe, to fine-tune the checkpoint's own network."
                )
            for name, array in self.model.checkpoint.arrays_of(theirs.name).items():
                weights[f"{ours.name}/{name}"] = array
        return fresh.with_values(fresh.graph.flat(weights))


def _to_match(model: TrainingModel, ids: Set[str | None], with_head: bool) -> list[Node]:
    graph, layers = model.graph, model.recipe.layers
    nodes = [node for node in graph.nodes if node.parameters and (with_head or node.name not in graph.head)]
    return sorted(nodes, key=lambda node: (layers[node.entry].id or "") if layers[node.entry].id in ids else "")


def _form(node: Node) -> str:
    own_class = f"({node.op.fields()['name']}) " if node.op.user_modules() else ""
    unbiased = node.op.mixes_channels and len(node.parameters) == 1
    return f"{own_class}of {node.parameters[0].shape}{' without a bias' * unbiased}"


def _described(node: Node | None) -> str:
    return f"{node.name} {_form(node)}" if node else ""
