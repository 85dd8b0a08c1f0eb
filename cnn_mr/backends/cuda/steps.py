"""A step is a specialised kernel, the grid that it runs on, and what it does with its results."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from cnn_mr.backends.cuda.expressions import GIVEN
from cnn_mr.backends.cuda.grids import EachRun, Grid
from cnn_mr.backends.cuda.launch import Launch, Part
from cnn_mr.backends.cuda.terms import STORES, Memory, Term, term
from cnn_mr.graph.calls import Call
from cnn_mr.graph.tensors import Tensor

Stores = tuple[tuple[Tensor, Term], ...]
PIXELWISE = term("EachRun", GIVEN, STORES)


class Step(Call):
    """Each of its `stores` writes an expression of what the kernel computed. The kernel itself writes what it `keeps`.

    A step `is_aside` if only the optimiser needs its results.
    """

    kernel: Term
    grid: Grid
    stores: Stores = ()
    keeps: tuple[Tensor, ...] = ()
    is_aside: bool = False

    @cached_property
    def whole(self) -> Term:
        stores = term("Stores", *(term("Store", *store) for store in self.stores))
        return self.kernel.mapped(lambda part: stores if part == STORES else part)

    @cached_property
    def _memory(self) -> list[Memory]:
        return list(dict.fromkeys(part for part in self.whole.walk() if isinstance(part, Memory)))

    def arguments(self) -> list[Any]:
        return self._memory

    def outputs(self) -> list[Tensor]:
        return [*(target for target, _ in self.stores), *self.keeps]

    def inputs(self) -> list[Tensor]:
        outputs = self.outputs()
        return [tensor for tensor in self.tensors() if tensor not in outputs]

    def rewritten(self, change: Callable[[Term], Term]) -> Self:
        stores = tuple((target, change(value)) for target, value in self.stores)
        return replace(self, kernel=change(self.kernel), stores=stores)

    def mapped(self, change: Callable[[Any], Any]) -> Self:
        step = self.rewritten(lambda tree: tree.mapped(lambda part: change(part) if isinstance(part, Memory) else part))
        stores = tuple((change(target), value) for target, value in step.stores)
        return replace(step, stores=stores, keeps=tuple(map(change, self.keeps)))

    def launches(self, part: Part) -> list[Launch]:
        return self.grid.launches(self.whole, part)


def pixelwise(y: Tensor, value: Term) -> Step:
    return Step(PIXELWISE, EachRun(y.shape), ((y, value),))
