"""The jobs of `prepare`. One decodes the pictures and finds the copies, and another writes the shards."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.photographs import SURVEYED, sides_of, to_survey
from cnn_mr.datasets.pixels import MAX_THREADS
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import Rows
from cnn_mr.datasets.spool import Decoding
from cnn_mr.datasets.spooling import Spooled, copies_among
from cnn_mr.datasets.whereabouts import contents_at
from cnn_mr.datasets.writer import Order, Written, carry_out
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.decoding import DecodingJob
from cnn_mr.mapreduce.jobs.writing import WritingJob
from cnn_mr.mapreduce.pictures import Scout, are_reached, delivered, files_a_task, libraries_for
from cnn_mr.mapreduce.reports import in_order, run_reporting
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.progress import Progress
from cnn_mr.storage import Location

HASHES_A_REDUCER = 2**20


class Preparer:
    """A spool's decoder, and its shards' writer. Until a picture has been decoded, nothing needs a job."""

    def __init__(self, runner: Runner, workspace: Workspace, progress: Progress | None) -> None:
        self._runner, self._workspace, self._progress = runner, workspace, progress
        self._has_pictures = False
        self.folder: Location = runner.depot.lasting_folder("prepare")

    def surveyed_sides(self, paths: Sequence[str]) -> list[tuple[int, int]]:
        # Evenly spaced cells would take all of a Parquet file to reach.
        paths = paths[:SURVEYED] if self._workspace.file_with(paths[0]) != paths[0] else to_survey(sorted(paths))
        pictures, libraries = (
            list(map(self._workspace.whereabouts, paths)),
            libraries_for(self._runner, paths, self._workspace),
        )
        if self._runner.is_on_this_machine or not are_reached(self._runner, pictures):
            return sides_of(contents_at(pictures))
        return [
            (height, width) for height, width in Scout(self._runner).asked({"pictures": pictures}, libraries=libraries)
        ]

    def spool(
        self, paths: Sequence[str], how: Decoding, digests: NDArray[Any], take: Callable[[int, Spooled], None]
    ) -> Rows:
        originals, self._has_pictures = np.arange(len(paths) + len(digests)), bool(paths)
        found = self._decoded(paths, how, digests, take) if paths else [copies_among(digests, originals)]
        for copies, firsts in found:
            originals[copies] = firsts
        return originals

    def _decoded(
        self, paths: Sequence[str], how: Decoding, digests: NDArray[Any], take: Callable[[int, Spooled], None]
    ) -> list[tuple[Rows, Rows]]:
        each, folder = files_a_task(len(paths)), self._runner.depot.lasting_folder("spool")
        starts, reducers = range(0, len(paths), each), math.ceil((len(paths) + len(digests)) / HASHES_A_REDUCER)

        def stretches() -> Iterator[dict[str, Any]]:
            for start in starts:
                pictures = list(map(self._workspace.whereabouts, paths[start : start + each]))
                yield {"first": start, "pictures": delivered(self._runner, pictures, folder)}
            yield {"first": len(paths), "digests": digests}

        def taken(number: int, report: Any) -> None:
            if report:
                take(starts[number], spooled := Spooled(*report))
                for done in range(starts[number], starts[number] + len(spooled.sizes)) if self._progress else ():
                    self._progress(done + 1, len(paths))  # type: ignore[misc]

        size, channels, resizing, bits = how.target
        target = [size, channels, resizing and resizing.fields(), bits]
        given = how._asdict() | {"target": target, "reducers": reducers}
        needs = Needs(reducers, INTERPRETER_MB + DECODER_MB, 2 * INTERPRETER_MB, useful_threads=MAX_THREADS)
        libraries = libraries_for(self._runner, paths, self._workspace)
        work = Work(
            DecodingJob, len(starts) + bool(len(digests)), stretches(), given, needs, folder=folder, libraries=libraries
        )
        return [tuple(value) for _, value in run_reporting(self._runner, work, in_order(taken))]

    def write(self, orders: Iterable[Order], count: int) -> list[Written]:
        if not self._has_pictures:
            return [carry_out(order, self.folder) for order in orders]
        needs = Needs(mapper_mb=INTERPRETER_MB + DECODER_MB, record_mb=8)
        output = dict(
            value for _, value in self._runner.run(Work(WritingJob, count, orders, {}, needs, None, self.folder))
        )
        if len(output) != count:
            raise Error("the job's output lacks a shard, so it was not used.")
        return [Written(*output[number]) for number in range(count)]
