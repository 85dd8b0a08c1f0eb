"""Everything that decides a run's weights, besides the data and the back end."""

from typing import Annotated

from pydantic import Field

from cnn_mr.datasets.augmentation import Augmentation
from cnn_mr.descriptions import Positive, Whole
from cnn_mr.models.model import Model
from cnn_mr.models.network_recipe import NetworkRecipe
from cnn_mr.training.codecs import CodecKeys
from cnn_mr.training.methods import MethodKeys
from cnn_mr.training.preprocessing import Preprocessing
from cnn_mr.training.stopping import Stop


class Recipe(CodecKeys, MethodKeys, NetworkRecipe):
    """`learning_rate` stands for that of the method's optimiser. A run stores it there."""

    learning_rate: Positive | None = None
    seed: Whole = 0
    drop_classes: bool = False
    fit_head: bool = True
    head_penalty: Annotated[Positive, Field(le=1e9)] = 1.0
    preprocessing: Preprocessing = Preprocessing()
    augmentation: Augmentation = Augmentation()
    stop: Stop = Stop()


TrainingModel = Model[Recipe]
