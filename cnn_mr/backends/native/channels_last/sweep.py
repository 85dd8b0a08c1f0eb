"""Steps that a thread runs on one item after another, and the bands in which they pass on their results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from cnn_mr.backends.native.channels_last.calls import Step
from cnn_mr.backends.native.channels_last.layout import Type
from cnn_mr.backends.native.channels_last.tiling import Tiling
from cnn_mr.graph.calls import Call, Fused
from cnn_mr.graph.tensors import Shape, Tensor, Vector


@dataclass(frozen=True)
class Band:
    """The part of a tensor that an item has, on one side."""

    name: str
    shape: Shape
    far: bool
    type: Type


class Sweep(Fused):
    """For each step, whether it is `swapped`: whether its near side is the sweep's far one."""

    swapped: tuple[bool, ...]
    cursor: Vector
    tiling: Tiling

    def mapped(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, calls=tuple(call.mapped(change) for call in self.calls), cursor=change(self.cursor))

    def operands(self) -> Iterator[tuple[Any, bool]]:
        """Every field of every step that is on one of the sides, and whether that is the far one."""
        for step, swapped in zip(self.calls, self.swapped, strict=True):
            assert isinstance(step, Step)
            sided = (field for field in vars(step).items() if field[0] not in step.whole)
            yield from ((value, (name in step.far) != swapped) for name, value in sided)


def reusable(step: Call, group: Call) -> list[Tensor]:
    """The stored inputs that no other item reads. Writing over one saves fetching the output's memory."""
    if not isinstance(group, Sweep) or not step.may_overwrite:
        return []
    shared = {value for value, is_far in group.operands() if is_far}
    shared |= {getattr(other, name) for other in group.calls if isinstance(other, Step) for name in other.whole}
    inputs = (getattr(step, name) for name in step.may_overwrite)
    return [x for x in inputs if isinstance(x, Tensor) and x not in shared]


def band_places(sweep: Sweep, floats: Callable[[Band], int]) -> tuple[dict[Band, int], int]:
    """Where each begins in a thread's memory, and the size of that. A step writes over an input that it reads last."""
    last = {value: step for step in sweep.calls for value in vars(step).values() if isinstance(value, Band)}
    places: dict[Band, int] = {}
    size = 0
    for step in sweep.calls:
        inputs = (getattr(step, name) for name in step.may_overwrite)
        dying = next((band for band in inputs if isinstance(band, Band) and last[band] is step), None)
        for band in (getattr(step, name) for name in step.writes):
            if isinstance(band, Band):
                places[band], size = (places[dying], size) if dying else (size, size + floats(band))
    return places, size
