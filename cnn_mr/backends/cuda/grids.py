"""How each kind of step is spread over blocks and threads. The shapes alone decide, so that the bits repeat."""

import math
from dataclasses import dataclass
from typing import Protocol

from cnn_mr.backends.cuda import tiling
from cnn_mr.backends.cuda.launch import THREADS, WARP, Launch, Part, Sharing, specialised
from cnn_mr.backends.cuda.terms import NOTHING, Term, term
from cnn_mr.backends.cuda.tiling import Sizes
from cnn_mr.graph.tensors import Shape

# A sum is split until there are this many blocks, or a thread has this few items.
BLOCKS_FOR_SUMS, LEAST_ITEMS = 1024, 8


class Grid(Protocol):
    def launches(self, kernel: Term, part: Part) -> list[Launch]: ...


def run_for(channels: int) -> int:
    """How many channels a thread takes at once."""
    return 1 if channels % 4 else 4


def _with(kernel: Term, *more: object) -> Term:
    return term(kernel.name, *kernel.parameters, *more)


@dataclass(frozen=True)
class EachValue:
    """A thread for each of the `items`, whatever the batch."""

    sharing: Sharing

    def launches(self, kernel: Term, part: Part) -> list[Launch]:
        return [specialised(kernel, part, math.ceil(self.sharing.items / THREADS), self.sharing)]


@dataclass(frozen=True)
class EachRun:
    """A thread for each run of channels, along a `strip` of a row's pixels."""

    shape: Shape
    strip: int = 1

    def launches(self, kernel: Term, part: Part) -> list[Launch]:
        channels, height, width = self.shape
        items = part.samples * height * math.ceil(width / self.strip) * channels // run_for(channels)
        return EachValue(Sharing(channels, self.shape.area, items)).launches(_with(kernel, run_for(channels)), part)


@dataclass(frozen=True)
class EachPixel:
    """A warp for each pixel."""

    shape: Shape

    def launches(self, kernel: Term, part: Part) -> list[Launch]:
        sharing = Sharing(self.shape.channels, self.shape.area, part.samples * self.shape.area)
        blocks = math.ceil(sharing.items * WARP / THREADS)
        return [specialised(_with(kernel, run_for(sharing.channels)), part, blocks, sharing)]


@dataclass(frozen=True)
class Summed:
    """For `Sums`, of that many `sums` over each sample's `items`. With no `groups`, each sample is one."""

    shape: Shape
    items: int
    sums: int
    groups: int | None = 1
    least_items: int = LEAST_ITEMS

    def launches(self, kernel: Term, part: Part) -> list[Launch]:
        channels, area, run = self.shape.channels, self.shape.area, run_for(self.shape.channels)
        groups, items = (self.groups, part.samples * self.items) if self.groups else (part.samples, self.items)
        stretches = math.ceil(channels / run / WARP)
        lanes, blocks = math.ceil(channels / run / stretches), stretches * groups
        splits = max(1, min(BLOCKS_FOR_SUMS // blocks, items // (THREADS // lanes * self.least_items)))
        sharing = Sharing(channels, area, items, lanes, splits)
        if splits == 1:
            return [specialised(_with(kernel, NOTHING, run), part, blocks, sharing)]
        partial, (terms, finish) = part.scratch(groups * splits * self.sums * channels), kernel.parameters
        second = term("Sums", term("Splits", partial, self.sums), finish, NOTHING, 1)
        lanes = 8 if splits > 32 else WARP
        return [
            specialised(term("Sums", terms, NOTHING, partial, run), part, blocks * splits, sharing),
            specialised(second, part, math.ceil(channels / lanes) * groups, Sharing(channels, area, splits, lanes)),
        ]


@dataclass(frozen=True)
class Product:
    """For a problem of kernels/conv.cuh, which has these `sizes` for one sample.

    The batch multiplies its rows, or its terms if it is a weights' gradient. That may have a column for the biases.
    """

    sizes: Sizes
    is_gradient: bool = False
    has_biases: bool = False

    def sizes_for(self, samples: int) -> Sizes:
        if self.is_gradient:
            return self.sizes._replace(terms=samples * self.sizes.terms)
        return self.sizes._replace(rows=samples * self.sizes.rows)

    def launches(self, kernel: Term, part: Part, chosen: tuple[tiling.Tiling, int] | None = None) -> list[Launch]:
        sizes = self.sizes_for(part.samples)
        cut, splits = chosen or tiling.choose(sizes)
        results, sharing = sizes.phases * sizes.rows * (sizes.columns + self.has_biases), Sharing(splits=splits)
        partial = part.scratch(splits * results) if splits > 1 else NOTHING
        product = term("Product", kernel, term("Tiling", *cut), partial)
        first = specialised(product, part, cut.tiles(sizes) * splits, sharing, cut.threads)
        first = first._replace(shared_bytes=cut.shared_bytes(sizes))
        if splits == 1:
            return [first]
        runs = results // (1 if self.is_gradient else run_for(sizes.columns))
        ways = 8 if splits >= 16 and runs < 2**17 else 1
        second = term("AddSplits", kernel, partial, ways)
        return [first, specialised(second, part, math.ceil(runs * ways / THREADS), sharing)]
