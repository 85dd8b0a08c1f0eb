"""What every optimiser offers: a pure function of the weights, the gradient and explicit state."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from cnn_mr.descriptions import Description
from cnn_mr.graph.ops.op import Array

State = Mapping[str, Array]


class Point(NamedTuple):
    """What an iteration starts from. `state` is empty at first."""

    weights: Array
    state: State


class Step(NamedTuple):
    weights: Array
    state: State
    loss: float


class Optimizer(Description):
    # Each weight's step depends on that weight alone, so reducers can share the work. State has one entry per weight.
    sliceable: ClassVar[bool] = True
    # It can work with a gradient that a codec has changed.
    tolerates_noise: ClassVar[bool] = True
    # The entry of its state that has the weights at which the gradient is wanted, if those are not the current ones.
    probe_key: ClassVar[str] = ""

    type: str

    @property
    def state_size(self) -> int:
        """The most that the state takes, as a multiple of the float32 weights."""
        return 4

    def probe(self, at: Point) -> Array:
        """The weights at which the mappers are to work."""
        return at.state.get(self.probe_key, at.weights)

    @abstractmethod
    def step(self, at: Point, gradient: Array, loss: float, iteration: int) -> Step:
        """`gradient` is float64, and `iteration` counts from 1."""
