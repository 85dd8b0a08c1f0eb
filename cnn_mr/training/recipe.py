"""Everything that decides a run's weights, besides the data and the back end."""

import math
from typing import Annotated, Self

from pydantic import Field

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.descriptions import Positive, Whole
from cnn_mr.graph.tensors import Shape
from cnn_mr.models.model import Model
from cnn_mr.models.network_recipe import NetworkRecipe
from cnn_mr.tasks.task import Task
from cnn_mr.training.codecs import CodecKeys
from cnn_mr.training.methods import MethodKeys
from cnn_mr.training.preprocessing import Preprocessing
from cnn_mr.training.stopping import Stop


class Recipe(CodecKeys, MethodKeys, NetworkRecipe):
    seed: Whole = 0
    fit_head: bool = True
    head_penalty: Annotated[Positive, Field(le=1e9)] = 1.0
    preprocessing: Preprocessing = Preprocessing()
    augmentation: Augmentation = Augmentation()
    stop: Stop = Stop()

    def for_task(self, task: Task) -> Self:
        """With the task's loss, unless it names one."""
        return self if "loss" in self.model_fields_set else self.changed(loss=task.default_loss)

    def resolved(self, manifest: Manifest, shape: Shape) -> Self:
        """With a value for every `auto` and percentage, so that a later release's defaults cannot change a run."""
        shards = len(manifest.shards)
        steps = math.ceil(manifest.samples("train") / shards / self.batch)
        return self.changed(
            **{name: section.resolved(shards, steps) for name, section in self.sections().items()},
            stop=self.stop.filled_in(**self.chosen_method.default_stop),
            loss=self.loss.resolved(dict(zip(manifest.inputs.classes, manifest.class_counts["train"], strict=True))),
            augmentation=self.augmentation.resolved(shape),
        )


TrainingModel = Model[Recipe]
