"""Cuts a layer's work into items that fit the cache, and those into tasks for the threads.

Only the slots decide the order of any sum, and they follow from the shapes alone.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.backends.native.channels_last.layout import STRIP_ROWS, blocks, strips
from cnn_mr.backends.native.lanes import LANES
from cnn_mr.graph.ops.window import Window
from cnn_mr.graph.tensors import Shape

# With the steps' temporaries, a band of this many floats takes about half of a second-level cache of 1 MB.
BAND_FLOATS = 40_000
# Weights that leave no room for it come from further away, so they are used for this many pixels at once.
# Winograd's tiles take far more room, so half as many of those must do.
CACHED_WEIGHTS, PIXELS_FOR_WEIGHTS = 2**16, 98
# A slot is worth its memory if it is small, or if this many pixels are added to it.
SLOT_FLOATS, SLOT_PIXELS, MOST_SLOTS = 2**18, 1024, 64
# In multiplications, to fetch a float.
FETCH = 16
TASKS_A_THREAD = 8

POINTWISE = Window(1, 1, 1, 1)
Table = NDArray[np.int64]


class Job(NamedTuple):
    """A sweep's items divide the `near` side. Its `window` slides over the `far` side, or if `backward`, the near.

    It reads `weights` floats, each once for every `pixels_a_term`. With `sums`, it adds up as many.
    If it `mixes` channels, a near channel needs all the far ones. If it is `whole`, it needs all the near ones too.
    """

    batch: int
    near: Shape
    far: Shape
    window: Window = POINTWISE
    backward: bool = False
    weights: int = 0
    pixels_a_term: int = 1
    sums: bool = False
    mixes: bool = False
    whole: bool = False
    splits_far: bool = False

    @property
    def terms(self) -> int:
        return max(1, self.batch * (self.far if self.backward else self.near).area // self.pixels_a_term)

    @property
    def band_strips(self) -> int:
        floats = (self.near.size + self.far.size) / strips(self.near)
        terms = self.terms / self.batch / strips(self.near)
        least = PIXELS_FOR_WEIGHTS / min(2, self.pixels_a_term) / terms if self.weights > CACHED_WEIGHTS else 1
        halo = (self.window.reach[0] - 1) / STRIP_ROWS
        return max(1, round(BAND_FLOATS / floats), round(least), math.ceil(halo))

    @property
    def slots(self) -> int:
        wanted = min(MOST_SLOTS, max(1, SLOT_FLOATS // self.weights, self.terms // SLOT_PIXELS))
        return 1 << min(wanted, self.batch * strips(self.near)).bit_length() - 1


@dataclass(frozen=True)
class Tiling:
    """A task takes one of the `groups` of rows, and one of the parts of each side's channels."""

    job: Job
    groups: int
    near_parts: int = 1
    far_parts: int = 1

    def cost(self, threads: int) -> float:
        """Until the last thread is done."""
        job, tasks = self.job, self.groups * self.near_parts * self.far_parts
        near, far = _largest_share(job.near.channels, self.near_parts), _largest_share(job.far.channels, self.far_parts)
        weights, all_strips = job.weights * near * far, job.batch * strips(job.near)
        near_strips = math.ceil(all_strips / self.groups)
        floats = job.batch * (job.near.size * near + job.far.size * (far if job.mixes else near))
        work = (weights * job.terms * (1 + (job.sums and job.backward)) + FETCH * floats) * near_strips / all_strips
        return math.ceil(tasks / threads) * (work + FETCH / 2 * weights * math.ceil(near_strips / job.band_strips))

    @cached_property
    def tasks(self) -> list[Table]:
        """Each one's items, as rows of the C++ struct."""
        job, tasks = self.job, []
        each = strips(job.near)
        for slot, (first, last) in enumerate(pairwise(_cuts(0, job.batch * each, self.groups))):
            # Bands of whole images have no rows in common.
            unit = each if job.band_strips >= each and first % each == last % each == 0 else 1
            count = min(math.ceil((last - first) / job.band_strips), (last - first) // unit)
            image, strip = np.divmod(np.array(_cuts(first // unit, last // unit, count)) * unit, each)
            rows = image * job.near.height + strip * STRIP_ROWS
            items = np.zeros((count, 10), np.int64)
            items[:, 0], items[:, 1], (items[:, 4], items[:, 5]) = rows[:-1], rows[1:], self._far_rows(rows)
            items[:, 8], items[0, 9] = slot, job.sums
            for near, far in product(_parts(job.near, self.near_parts), _parts(job.far, self.far_parts)):
                items[:, 2:4], items[:, 6:8] = near, far if job.mixes else near
                tasks.append(items.copy())
        return tasks

    @cached_property
    def items(self) -> Table:
        return np.concatenate(self.tasks)

    def largest(self, far: bool) -> tuple[int, int]:
        """The most rows and channels that an item has on one side."""
        first_row, last_row, first, last = self.items[:, 4 * far :][:, :4].T
        return int((last_row - first_row).max()), int((last - first).max())

    def _far_rows(self, cuts: Table) -> tuple[Table, Table]:
        job, stride, top, reach = self.job, self.job.window.stride_y, self.job.window.top, self.job.window.reach[0]
        (first_image, first), (last_image, last) = (
            np.divmod(rows, job.near.height) for rows in (cuts[:-1], cuts[1:] - 1)
        )
        if job.backward:
            first, last = -((reach - 1 - top - first) // stride), (last + top) // stride + 1
        else:
            first, last = first * stride - top, last * stride - top + reach
        height = job.far.height
        return first_image * height + first.clip(0, height), last_image * height + last.clip(0, height)


@lru_cache(maxsize=1024)
def tiled(job: Job, threads: int) -> Tiling:
    """The cheapest way."""
    most = min(job.batch * strips(job.near), TASKS_A_THREAD * threads) if threads > 1 else 1
    groups = [job.slots] if job.sums else [most >> halvings for halvings in range(most.bit_length())]
    near = _counts(1 if job.whole else min(threads, blocks(job.near.channels)))
    far = _counts(min(threads, blocks(job.far.channels)) if job.splits_far else 1)
    return min((Tiling(job, *choice) for choice in product(groups, near, far)), key=lambda way: way.cost(threads))


def _counts(most: int) -> list[int]:
    return sorted({most, *(count for count in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48) if count < most)})


def _cuts(first: int, last: int, count: int) -> list[int]:
    return [first + (last - first) * number // count for number in range(count + 1)]


def _parts(shape: Shape, count: int) -> list[tuple[int, int]]:
    return list(pairwise(min(cut * LANES, shape.channels) for cut in _cuts(0, blocks(shape.channels), count)))


def _largest_share(channels: int, parts: int) -> float:
    return math.ceil(blocks(channels) / parts) / blocks(channels)
