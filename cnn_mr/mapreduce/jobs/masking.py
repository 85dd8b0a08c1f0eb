"""The job of `predict` for masks. A task takes whole pictures and runs of a large one's tiles, and compresses masks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from operator import add
from pathlib import Path
from typing import Literal, NamedTuple

from cnn_mr.datasets import mask_files
from cnn_mr.datasets.addresses import Address, contents_at
from cnn_mr.datasets.full_size import FullSize, at_own_scale, in_full_size
from cnn_mr.datasets.masks.tiles import CORE, WINDOW, Tile, tiles_of
from cnn_mr.datasets.rasters import MAX_PIXELS, TOO_MANY_PIXELS
from cnn_mr.datasets.scaling import Unfit
from cnn_mr.datasets.windows import GROUP_BYTES
from cnn_mr.errors import os_errors
from cnn_mr.graph.plan import Goal
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.pictures import TASKS, delivered, delivered_large
from cnn_mr.mapreduce.reports import run_reporting
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.work import DECODER_MB, MB, Needs, Work
from cnn_mr.models.masks import Segmenter, palette
from cnn_mr.models.model import AnyModel
from cnn_mr.models.whole_masks import cores_of, mask_of
from cnn_mr.runtime.pipeline.settings import Pipeline
from cnn_mr.storage import Location
from cnn_mr.storage.extents import ExtentWriter
from cnn_mr.storage.temporary import temporary_folder

# A run is a row of tiles, which share a striped picture's strips, or as much of a row as is read at once.
RUN_TILES = 24
# Of a task. It takes a portion even if that has more.
LEAST_PIXELS, MOST_PIXELS = 4 * CORE**2, 64 * CORE**2

# Where a run of a picture's tiles starts and stops.
Run = tuple[int, int]


class Portion(NamedTuple):
    """The `picture` of that number, or a `run` of its tiles. Without a `form` for its mask, only its areas are wanted.

    `pixels` is a rough measure of the work.
    """

    picture: int
    address: Address
    form: Literal["png", "tiff"] | None
    pixels: int
    run: Run | None = None

    @property
    def tiles(self) -> int:
        """A whole picture counts as one."""
        return len(range(*self.run)) if self.run else 1


class Outcome(NamedTuple):
    """The pixels of each class. Or what is wrong with the file, as its `fault`."""

    height: int = 0
    width: int = 0
    areas: Sequence[int] = ()
    fault: str | None = None


class Masked(NamedTuple):
    """A task's file has each portion's mask or piece, end to end. A task stops at a fault that it may not skip."""

    place: Location
    outcomes: Sequence[Outcome]
    sizes: Sequence[int]


def runs_of(height: int, width: int) -> list[Run]:
    """They depend on nothing else, so one runner may go on with another's work."""
    runs, start = list[Run](), 0
    for _, row in groupby(tiles_of(height, width), lambda tile: tile.core.top):
        stop = start + (count := len(list(row)))
        each = math.ceil(count / math.ceil(count / RUN_TILES))
        runs += [(first, min(stop, first + each)) for first in range(start, stop, each)]
        start = stop
    return runs


class MaskingJob(MapJob[bool, list[Portion], Masked]):
    """All tasks are given whether to skip broken files."""

    def map(self, portions: list[Portion]) -> Masked:
        # A task is in a cycle, so as an attribute the segmenter would keep its buffers while later tasks run.
        segmenter, inputs = Segmenter(model := self.model()), model.metadata.inputs
        target, colours = at_own_scale(inputs), palette(inputs)
        files = contents_at(portion.address for portion in portions if not portion.run)
        outcomes, sizes = list[Outcome](), list[int]()
        with ExtentWriter(self.folder, "masks") as output:
            for portion in portions:
                try:
                    with in_full_size(portion.address if portion.run else next(files), target) as picture:
                        histogram, content = _masked(segmenter, colours, picture, portion)
                    outcome = Outcome(picture.height, picture.width, histogram[: len(inputs.classes)].tolist())
                except Unfit as error:
                    outcome, content = Outcome(fault=str(error)), b""
                outcomes.append(outcome)
                sizes.append(output.add(content).size)
                if outcome.fault and not self.given:
                    break
        self.report(masked := Masked(output.place, outcomes, sizes))
        return masked


def _masked(
    segmenter: Segmenter, colours: mask_files.Colours, picture: FullSize, portion: Portion
) -> tuple[mask_files.Histogram, bytes]:
    sides = picture.height, picture.width
    if portion.form == "png":
        if math.prod(sides) > MAX_PIXELS:
            raise Unfit(f"{TOO_MANY_PIXELS} for a mask in PNG: give it a name that ends in .tif")
        mask = mask_of(segmenter, picture)
        return mask_files.histogram_of(mask), mask_files.as_png(mask, colours)
    tiles = tiles_of(*sides)

    def piece(run: Sequence[Tile]) -> bytes:
        return mask_files.as_piece(cores_of(segmenter, picture, run))

    if portion.run:
        content = piece(tiles[slice(*portion.run)])
        return mask_files.histogram_in(content), content if portion.form else b""
    pieces = (piece(tiles[slice(*run)]) for run in runs_of(*sides))
    if not portion.form:
        return reduce(add, map(mask_files.histogram_in, pieces)), b""
    with temporary_folder() as folder:
        histogram = mask_files.write_tiff(path := Path(folder, "mask"), *sides, pieces, colours, picture.georeference)
        return histogram, path.read_bytes()


def shared_out(portions: Sequence[Portion]) -> list[list[Portion]]:
    """Among tasks, in order."""
    each = min(MOST_PIXELS, max(LEAST_PIXELS, sum(portion.pixels for portion in portions) // TASKS))
    tasks, room = list[list[Portion]](), 0
    for portion in portions:
        if portion.pixels > room:
            tasks.append([])
            room = each
        tasks[-1].append(portion)
        room -= portion.pixels
    return tasks


def contents_in(masked: Masked) -> list[bytes]:
    """Of each of its outcomes. They can be read once."""
    with masked.place.on_this_machine() as path, os_errors(f"read {path}"), path.open("rb") as file:
        contents = list(map(file.read, masked.sizes))
    masked.place.parent.remove([masked.place.name])
    return contents


def _needs(model: AnyModel) -> Needs:
    """For one window, without the buffers that only training has."""
    graph = model.recipe.graph(model.task, Segmenter(model).padded(WINDOW, WINDOW))
    windowed = replace(model, graph=graph, recipe=model.recipe.changed(batch=1, pipeline=Pipeline()))
    needs, plan = Needs.to_run(windowed), windowed.plan()
    spared = 2 * (plan.sample_bytes() - plan.sample_bytes(Goal.PREDICT))
    return needs._replace(mapper_mb=needs.mapper_mb + DECODER_MB + (GROUP_BYTES - spared) // MB)


def mask_portions(
    runner: Runner,
    model: AnyModel,
    tasks: Sequence[Sequence[Portion]],
    skip_bad: bool,
    libraries: tuple[str, ...],
    take: Callable[[int, Masked], None],
) -> None:
    folder, large = runner.depot.lasting_folder("predict"), dict[Address, Address]()

    def input_for(portions: Sequence[Portion]) -> list[Portion]:
        for address in {portion.address for portion in portions if portion.run} - large.keys():
            large[address] = delivered_large(runner, address, folder)
        small = iter(delivered(runner, [portion.address for portion in portions if not portion.run], folder))
        return [
            portion._replace(address=large[portion.address] if portion.run else next(small)) for portion in portions
        ]

    needs, models = _needs(model), [ShippedModel.of(model, runner.depot)]
    work = Work(MaskingJob, skip_bad, map(input_for, tasks), len(tasks), needs, models, folder, libraries=libraries)
    run_reporting(runner, work, take)
