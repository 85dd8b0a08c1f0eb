"""The layers that a recipe can list. A new one is registered here, and nowhere else."""

from typing import Annotated

from pydantic import Field

from cnn_mr.descriptions import NameAlone
from cnn_mr.graph.ops import (
    activation,
    add,
    batch_norm,
    channels,
    concat,
    conv,
    custom,
    dense,
    dropout,
    layer_norm,
    multiply,
    pool,
    pyramid,
    recurrent,
    residual,
    scale,
    upsample,
)

AnyLayer = Annotated[
    conv.Conv
    | pool.Pool
    | pool.GlobalAveragePool
    | upsample.Upsample
    | dense.Dense
    | dense.StepDense
    | activation.Activation
    | batch_norm.BatchNorm
    | layer_norm.LayerNorm
    | scale.Scale
    | dropout.Dropout
    | dropout.StochasticDepth
    | add.Add
    | multiply.Multiply
    | concat.Concat
    | channels.ChannelSlice
    | channels.ChannelShuffle
    | residual.Residual
    | pyramid.Pyramid
    | recurrent.Recurrent
    | custom.CustomLayer,
    Field(discriminator="type"),
    NameAlone,
]
