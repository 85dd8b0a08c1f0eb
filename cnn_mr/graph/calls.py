"""Kernel calls: the contract between ops and back ends. An op's own calls are in its file, and the others are here.

`x` and `y` are an op's input and output, `w` and `b` its weights and biases. A leading `d` means the loss's gradient
with respect to it. A kernel overwrites its outputs unless it says otherwise. Each back end finds a call's kernel by
the call's name.

Samples arrive a block at a time. `cursor` holds the number of the current batch and the number of samples in the
block, so replaying the same calls walks through the block. Places past the last sample get a zero input and gradient.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Annotated, Any, ClassVar, Self, TypeVar, dataclass_transform

from cnn_mr.graph.tensors import Tensor, Vector

Operand = TypeVar("Operand")
# A tensor that the kernel writes. It reads the others.
Written = Annotated[Operand, "writes"]
# An input whose buffer the one output may take, since each value is read before its place is written.
Reusable = Annotated[Operand, "may_overwrite"]


@dataclass_transform(frozen_default=True)
class Call:
    """A kernel's name and arguments. Every subclass is a frozen dataclass, whose fields are those arguments."""

    # The names of its `Written` and its `Reusable` fields, unless it lists them itself.
    writes: ClassVar[tuple[str, ...]] = ()
    may_overwrite: ClassVar[tuple[str, ...]] = ()
    # No back end has a kernel for it. Python carries it out, as it does a user's NumPy code.
    on_host: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        roles = defaultdict(list)
        for field in fields(dataclass(frozen=True)(cls)):  # type: ignore[arg-type]
            for role in getattr(field.type, "__metadata__", ()):
                roles[role].append(field.name)
        for role in roles.keys() - vars(cls).keys():
            setattr(cls, role, tuple(roles[role]))

    @classmethod
    def kernel_name(cls) -> str:
        """`ConvForward` gives `conv_forward`."""
        return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    def parts(self) -> tuple["Call", ...]:
        """The plain calls that it is made of."""
        return (self,)

    def arguments(self) -> list[Any]:
        return list(vars(self).values())

    def tensors(self) -> list[Tensor]:
        return [value for value in self.arguments() if isinstance(value, Tensor)]

    def outputs(self) -> list[Tensor]:
        return [value for name in self.writes if isinstance(value := getattr(self, name), Tensor)]

    def inputs(self) -> list[Tensor]:
        return [value for name, value in vars(self).items() if isinstance(value, Tensor) and name not in self.writes]

    def mapped(self, change: Callable[[Any], Any]) -> Self:
        """With `change` applied to each argument."""
        return type(self)(*map(change, vars(self).values()))


class Fused(Call):
    """Calls that a back end may run as one kernel, or side by side. No buffer is reused among them, except in place."""

    calls: tuple[Call, ...]

    def parts(self) -> tuple[Call, ...]:
        return self.calls

    def tensors(self) -> list[Tensor]:
        return [tensor for call in self.calls for tensor in call.tensors()]

    def outputs(self) -> list[Tensor]:
        return [tensor for call in self.calls for tensor in call.outputs()]

    def mapped(self, change: Callable[[Any], Any]) -> Self:
        return type(self)(tuple(call.mapped(change) for call in self.calls))


def unfused(calls: Iterable[Call]) -> list[Call]:
    return [part for call in calls for part in call.parts()]


class Augment(IntEnum):
    """The columns of `augmentations`, which has a row for each sample of the block. Zeros leave an image as it is.

    The native kernels' `arguments.h` and the CUDA kernels' `block.cuh` list them too.
    """

    DOWN = 0  # The image moves, and its edges are repeated.
    RIGHT = 1
    MIRROR = 2  # Left and right are swapped before that.
    BLANK_ROWS = 3  # This many rows at the top, or if negative at the bottom, are zero after normalising.
    BLANK_COLUMNS = 4
    HOLE_TOP = 5  # So is this square, which may reach past the edges.
    HOLE_LEFT = 6
    HOLE_SIZE = 7
    SEED = 8  # For dropout.


class LoadBatch(Call):
    """y = pixel × scale + offset. Sample i is image order[i], changed as augmentations[i] says."""

    cursor: Vector
    pixels: Vector
    order: Vector
    augmentations: Vector
    scale: Vector
    offset: Vector
    y: Written[Tensor]


class LoadFeatures(Call):
    """Sample i is row order[i] of `features`, whose bytes are float32."""

    cursor: Vector
    features: Vector
    order: Vector
    y: Written[Tensor]


class StoreScores(Call):
    """Copy the batch's outputs, flattened, to their samples' rows of `scores`."""

    cursor: Vector
    x: Tensor
    scores: Vector


class NextBatch(Call):
    cursor: Vector


class Accumulate(Call):
    """total += gradient, in float64."""

    gradient: Vector
    total: Vector


class Average(Call):
    """gradient = total / the samples present in the cursor's batch, which is of `batch`. Then total = 0."""

    cursor: Vector
    total: Vector
    gradient: Vector
    batch: int


class SumSquares(Call):
    """The float64 `sums` add up to the square of the gradient's length. The back end shares it out."""

    gradient: Vector
    sums: Vector


class ClipGradient(Call):
    """Shortens a gradient whose length, by `SumSquares`, is past the `limit`."""

    gradient: Vector
    sums: Vector
    limit: float


class OptimizerStep(Call):
    """`schedule` holds the same count of numbers for each batch of the block, starting with its learning rate.

    Each weight gets its own share of that, unless `shares` has only one entry, which is then not read.
    """

    cursor: Vector
    schedule: Vector
    weights: Vector
    gradient: Vector
    shares: Vector


class SgdStep(OptimizerStep):
    velocity: Vector
    momentum: float
    weight_decay: float
    nesterov: bool


class AdamStep(OptimizerStep):
    """After the learning rate, `schedule` has 1 / (1 − beta1ᵗ) and 1 / (1 − beta2ᵗ)."""

    mean: Vector
    square: Vector
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
