"""The optimisers that a recipe can name. A reducer can run any of them, and a back end those that have a kernel."""

from typing import Annotated

from pydantic import Field

from cnn_mr.descriptions import NameAlone
from cnn_mr.training.optimizers.adam import Adam, AdamW
from cnn_mr.training.optimizers.lbfgs import Lbfgs
from cnn_mr.training.optimizers.rprop import Rprop
from cnn_mr.training.optimizers.sgd import GradientDescent, Momentum, Sgd

_WithKernel = Sgd | Momentum | GradientDescent | Adam | AdamW
InnerOptimizer = Annotated[_WithKernel, Field(discriminator="type"), NameAlone]
AnyOptimizer = Annotated[_WithKernel | Rprop | Lbfgs, Field(discriminator="type"), NameAlone]
