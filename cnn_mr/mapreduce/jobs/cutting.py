"""Cuts pictures and their masks into tiles. Those of several tiles are measured first, and then shared out."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cnn_mr.datasets.addresses import Address
from cnn_mr.datasets.masks.classes import Told
from cnn_mr.datasets.masks.cutting import Cut, Pair, cut_pairs
from cnn_mr.datasets.masks.files import whole_file
from cnn_mr.datasets.masks.tiles import tiles_of
from cnn_mr.datasets.masks.tiling import Tiling, refusal, tiling_of
from cnn_mr.datasets.pixels import Target, content_of, is_named_tiff
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.pictures import TILES_A_TASK, are_reached, files_a_task, libraries_for
from cnn_mr.mapreduce.reports import in_order, run_reporting
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.progress import Meter, Progress
from cnn_mr.storage import Local, Location
from cnn_mr.storage.extents import Extent, ExtentWriter

log = logging.getLogger(__name__)


class CuttingJob(MapJob[tuple[Target, bool], list[Pair], list[Cut]]):
    """It is also given whether bad pairs are skipped."""

    def map(self, pairs: list[Pair]) -> list[Cut]:
        self.report(cut_pairs(pairs, *self.given, self.folder))
        return []


def tiled(runner: Runner, samples: Samples, target: Target, told: Told, skip_bad: bool) -> Tiling:
    if not samples.pictures.are_encoded.all():
        raise Error(f"{told.origin} has masks for pictures in an array.\nSave the pictures as files.")
    folder, libraries = runner.depot.lasting_folder("tiles"), libraries_for(runner, [samples.pictures])

    def run(tasks: Sequence[list[Pair]], progress: Progress) -> list[Cut]:
        cuts, done = list[Cut](), np.cumsum([sum(pair.size for pair in task) for task in tasks]).tolist()

        def take(number: int, report: list[Cut]) -> None:
            cuts.extend(report)
            if not skip_bad and (fault := report[-1].fault):
                raise refusal(*fault)
            progress(done[number], done[-1])

        needs = Needs(mapper_mb=INTERPRETER_MB + 2 * DECODER_MB, record_mb=8)
        work = Work(CuttingJob, (target, skip_bad), tasks, len(tasks), needs, folder=folder, libraries=libraries)
        run_reporting(runner, work, in_order(take))
        return cuts

    def cuts_of(pairs: list[Pair]) -> list[Cut]:
        each = files_a_task(len(pairs))
        tasks = [_delivered(runner, pairs[start : start + each], folder) for start in range(0, len(pairs), each)]
        pairs, cuts = [pair for task in tasks for pair in task], run(tasks, Meter("Checked", "masks"))
        if parts := list(_parts(pairs, cuts)):
            tasks = _shared_out([pair for _, pair in parts])
            for (row, _), part in zip(parts, run(tasks, Meter("Cut", "tiles")), strict=True):
                if not cuts[row].fault:
                    cuts[row] = part._replace(tiles=[*cuts[row].tiles, *part.tiles])
        return cuts

    shown = map(samples.pictures.shown, range(len(samples)))
    pairs = list(map(Pair, samples.pictures.addresses(), shown, samples.targets))
    cuts = cuts_of(pairs)
    if rows := _as_stored(pairs, cuts):
        for row, cut in zip(rows, cuts_of([pairs[row]._replace(as_stored=True) for row in rows]), strict=True):
            cuts[row] = cut
    return tiling_of(samples, cuts, told, skip_bad)


def _as_stored(pairs: Sequence[Pair], cuts: Sequence[Cut]) -> list[int]:
    """The pairs to cut again: their masks fit either way, and the others show that masks ignore EXIF's turns."""
    rows = [row for row, cut in enumerate(cuts) if cut.alignment == "either"]
    known = {cut.alignment for cut in cuts} - {None, "either"}
    if rows and len(known) != 1:
        log.warning(
            "EXIF turns or mirrors %s of the pictures, such as %s, whose masks fit either way. Taking those to be "
            "drawn on the upright pictures. If they fit the stored pixels, remove the pictures' Orientation tags.",
            f"{len(rows):,}",
            pairs[rows[0]].shown,
        )
    return rows if known == {"stored"} else []


def _parts(pairs: Sequence[Pair], cuts: Sequence[Cut]) -> Iterator[tuple[int, Pair]]:
    """Of the pictures that were only measured. One that must be decoded whole is one part."""
    for row, cut in enumerate(cuts):
        if not (cut.fault or cut.tiles):
            count = len(tiles_of(*cut.sides))
            each = TILES_A_TASK if cut.is_read_by_windows else count
            for start in range(0, count, each):
                yield row, pairs[row]._replace(tiles=(start, min(count, start + each)))


def _shared_out(parts: Sequence[Pair]) -> list[list[Pair]]:
    tasks, room = list[list[Pair]](), 0
    for part in parts:
        if part.size > room:
            tasks.append([])
            room = max(TILES_A_TASK, len(parts) // 32)
        tasks[-1].append(part)
        room -= part.size
    return tasks


def _delivered(runner: Runner, pairs: list[Pair], folder: Location) -> list[Pair]:
    """One task's. If it could not read their files, those are uploaded to `folder` as one."""
    if are_reached(runner, [address for pair in pairs for address, _ in pair.files]):
        return pairs
    with ExtentWriter(folder, "pairs") as upload:
        return [pair.with_addresses([_uploaded(*file, upload) for file in pair.files]) for pair in pairs]


def _uploaded(address: Address, shown: str, upload: ExtentWriter) -> Extent | str:
    """A file that may be large is never held whole."""
    if is_named_tiff(shown) and isinstance(address, Local) and address.path.is_file():
        return upload.add_file(address.path)
    if is_named_tiff(shown) and isinstance(address, Extent):
        return upload.add_extent(address)
    content = content_of(file) if isinstance(file := whole_file(address), Path) else file
    return content if isinstance(content, str) else upload.add(content)
