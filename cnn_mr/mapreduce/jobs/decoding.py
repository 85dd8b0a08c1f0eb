"""Decodes picture files into a spool. The reducers find the copies, by their hashes and their thumbnails."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets import near_copies
from cnn_mr.datasets.addresses import Address, contents_at
from cnn_mr.datasets.levels import AS_STORED, Levels
from cnn_mr.datasets.pixels import MAX_THREADS
from cnn_mr.datasets.samples import Pictures, Samples, Windows
from cnn_mr.datasets.source import Rows
from cnn_mr.datasets.spool import Spool
from cnn_mr.datasets.spooling import Copies, Decoding, NearCopies, Spooled, copies_among, spool_pictures
from cnn_mr.datasets.thumbnails import Thumbnails
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import MapReduceJob
from cnn_mr.mapreduce.pictures import TILES_A_TASK, delivered, files_a_task, libraries_for
from cnn_mr.mapreduce.reports import in_order, run_reporting
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shuffle import Key
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.progress import Progress
from cnn_mr.storage.extents import Extent
from cnn_mr.tasks import task_class

HASHES_A_REDUCER = 2**20
# A window of many deep bands takes hundreds of megabytes to decode.
WINDOW_THREADS, LARGE_BYTES = 2, 2**21
# The slices of the shuffle's keys.
DIGESTS, THUMBNAILS = range(2)


class Ready(NamedTuple):
    """Of samples that have been decoded."""

    digests: NDArray[Any]
    thumbnails: Thumbnails


class Stretch(NamedTuple):
    """The number of its first sample, and either picture files or what is known of an array's rows."""

    first: int
    samples: list[Address] | Ready


class Hashes(NamedTuple):
    """Digests or thumbnails."""

    hashes: NDArray[Any]
    numbers: Rows


Output = Spooled | Copies | NearCopies | None


class DecodingJob(MapReduceJob[tuple[Decoding, int], Stretch, Hashes, Output]):
    """It is also given the number of all samples."""

    def map(self, stretch: Stretch) -> Iterator[tuple[Key, Hashes]]:
        how, total = self.given
        if isinstance(stretch.samples, list):
            sizes = (address.size for address in stretch.samples if isinstance(address, Extent))
            most = WINDOW_THREADS if how.holds == "tiles" and max(sizes, default=0) > LARGE_BYTES else MAX_THREADS
            files = contents_at(stretch.samples, most)
            decoded, digests = spool_pictures(files, how, min(most, self.threads), self.folder)
            ready = Ready(digests, decoded.thumbnails)
        else:
            decoded, ready = None, stretch.samples
        self.report(decoded)
        return _shuffled(how, total, stretch.first, ready)

    def reduce(self, key: Key, hashes: Iterator[Hashes]) -> Copies | NearCopies:
        joined, numbers = bytearray(), []  # Concatenating would hold all of them twice.
        for part in hashes:
            joined += part.hashes.tobytes()
            numbers.append(part.numbers.copy())
        rows = np.frombuffer(joined, part.hashes.dtype).reshape(-1, *part.hashes.shape[1:])
        return _reduced(key, rows, np.concatenate(numbers))


def _shuffled(how: Decoding, total: int, first: int, ready: Ready) -> Iterator[tuple[Key, Hashes]]:
    buckets = ready.digests.view("<u8")[::2] % math.ceil(total / HASHES_A_REDUCER)
    for bucket in np.unique(buckets).tolist():
        rows = np.flatnonzero(buckets == bucket)
        yield Key(slice=DIGESTS, partition=bucket), Hashes(ready.digests[rows], first + rows)
    for part, rows in near_copies.divided(ready.thumbnails, total) if how.finds_near_copies else ():
        yield Key(slice=THUMBNAILS, partition=part), Hashes(ready.thumbnails[rows], first + rows)


def _reduced(key: Key, hashes: NDArray[Any], numbers: Rows) -> Copies | NearCopies:
    if key.slice == DIGESTS:
        return copies_among(hashes, numbers)
    return NearCopies(numbers[near_copies.pairs_among(hashes)])


def spooled(
    runner: Runner, samples: Samples, how: Decoding, progress: Progress | None, made: Callable[..., Spool] = Spool
) -> Spool:
    """Arrays are read by this process, and need no job."""
    task, folder = task_class(samples.targets.kind), runner.depot.lasting_folder("spool")
    if (count := len(samples.targets.distinct)) > task.max_labels:
        raise Error(f"the source has {count:,} different labels, past the limit of {task.max_labels:,}.")
    if samples.prepared:
        how = _for_stored(how, samples.prepared.inputs.levels)

    def decode(
        pictures: Pictures, digests: NDArray[Any], thumbnails: Thumbnails, take: Callable[[int, Spooled], None]
    ) -> list[Copies | NearCopies]:
        if not pictures:
            shuffled = _shuffled(how, len(samples), 0, Ready(digests, thumbnails))
            return [_reduced(key, *hashes) for key, hashes in shuffled]
        each, reducers = files_a_task(len(pictures)), near_copies.parts_for(len(samples))
        if any(isinstance(store, Windows) and store.extents for store in pictures.stores):
            each = max(TILES_A_TASK, each // 4)
        starts = range(0, len(pictures), each)

        def stretches() -> Iterator[Stretch]:
            for start in starts:
                yield Stretch(start, delivered(runner, pictures[start : start + each].addresses(), folder))
            yield Stretch(len(pictures), Ready(digests, thumbnails))

        def taken(number: int, report: Output) -> None:
            if isinstance(report, Spooled):
                take(starts[number], report)
                if progress:
                    progress(starts[number] + len(report.sizes), len(pictures))

        needs = Needs(reducers, INTERPRETER_MB + DECODER_MB, 3 * INTERPRETER_MB, useful_threads=MAX_THREADS)
        mappers, libraries = len(starts) + bool(len(digests)), libraries_for(runner, [pictures])
        work = Work(DecodingJob, (how, len(samples)), stretches(), mappers, needs, folder=folder, libraries=libraries)
        outputs = run_reporting(runner, work, in_order(taken))
        return [output for output in outputs if isinstance(output, Copies | NearCopies)]

    return made(samples, how, task.misfit, folder, decode)


def _for_stored(how: Decoding, stored: Levels) -> Decoding:
    """A data set's pictures have their bands and their range already. Any that join them get that range."""
    how.target.levels.require_fitting(stored, "the data set", "the model")
    return how._replace(
        target=how.target._replace(levels=AS_STORED if stored.changes_bytes else stored), measures=False
    )
