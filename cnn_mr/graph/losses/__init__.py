"""The losses that a recipe can name. A new one is registered here."""

from typing import Annotated

from pydantic import Field

from cnn_mr.descriptions import NameAlone
from cnn_mr.graph.losses.ctc import Ctc
from cnn_mr.graph.losses.custom import CustomLoss
from cnn_mr.graph.losses.elementwise import UNKNOWN, BinaryCrossEntropy, Huber
from cnn_mr.graph.losses.loss import Loss, LossCall
from cnn_mr.graph.losses.one_hot import LEAST_SCORE, CrossEntropy, Focal, SigmoidFocal, SquaredError
from cnn_mr.graph.losses.pixels import IGNORED, PixelCrossEntropy

__all__ = [
    "IGNORED",
    "LEAST_SCORE",
    "UNKNOWN",
    "AnyLoss",
    "BinaryCrossEntropy",
    "CrossEntropy",
    "Ctc",
    "CustomLoss",
    "Focal",
    "Huber",
    "Loss",
    "LossCall",
    "PixelCrossEntropy",
    "SigmoidFocal",
    "SquaredError",
]

AnyLoss = Annotated[
    CrossEntropy
    | SquaredError
    | Focal
    | SigmoidFocal
    | Ctc
    | BinaryCrossEntropy
    | Huber
    | PixelCrossEntropy
    | CustomLoss,
    Field(discriminator="type"),
    NameAlone,
]
