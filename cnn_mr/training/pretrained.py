"""A model that a new run takes its first weights from."""

from dataclasses import dataclass
from itertools import zip_longest

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.errors import Error
from cnn_mr.graph.graph import Graph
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
        fields = {name: recipe.fields()[name] for name in ("layers", "loss", "batch", "augmentation")}
        fields |= {name: section.transferable() for name, section in recipe.sections().items()}
        head = graph.nodes[graph.head]
        if (layer := fields["layers"][head.entry])["type"] == head.kind and layer.get(
            "units"
        ) == self.model.task.outputs:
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
        old, new = (_with_parameters(model.graph, not self.needs_new_head(fresh)) for model in (self.model, fresh))
        for theirs, ours in zip_longest(map(_described, old), map(_described, new)):
            if theirs != ours:
                raise Error(
                    f"{recipe} has {ours or 'no layer'} where {self.origin} has {theirs or 'none'}.\n"
                    "Leave out --recipe, to fine-tune the checkpoint's own network."
                )
        names, arrays = {node.name for node in new}, self.model.checkpoint.weights.items()
        carried = {name: array for name, array in arrays if name.partition("/")[0] in names}
        return fresh.with_values(fresh.graph.flat(fresh.checkpoint.weights | carried))


def _with_parameters(graph: Graph, with_head: bool) -> list[Node]:
    return [node for node in graph.nodes[: None if with_head else graph.head] if node.parameters]


def _described(node: Node) -> str:
    own_class = f" ({node.op.fields()['name']})" if node.op.user_modules() else ""
    unbiased = node.op.mixes_channels and len(node.parameters) == 1
    return f"{node.name}{own_class} of {node.parameters[0].shape}{' without a bias' * unbiased}"
