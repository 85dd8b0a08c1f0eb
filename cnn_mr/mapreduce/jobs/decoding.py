"""Decodes picture files into a spool. The reducers find the copies, by their hashes."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.addresses import Address, contents_at
from cnn_mr.datasets.levels import AS_STORED, Levels
from cnn_mr.datasets.pixels import MAX_THREADS
from cnn_mr.datasets.samples import Pictures, Samples
from cnn_mr.datasets.source import Rows
from cnn_mr.datasets.spool import Spool
from cnn_mr.datasets.spooling import Copies, Decoding, Spooled, copies_among, spool_pictures
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import MapReduceJob
from cnn_mr.mapreduce.pictures import delivered, files_a_task, libraries_for
from cnn_mr.mapreduce.reports import in_order, run_reporting
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shuffle import Key
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.progress import Progress
from cnn_mr.tasks import task_class

HASHES_A_REDUCER = 2**20


class Stretch(NamedTuple):
    """The number of its first sample, and either picture files or ready digests."""

    first: int
    samples: list[Address] | NDArray[Any]


class Hashes(NamedTuple):
    digests: NDArray[Any]
    numbers: Rows


class DecodingJob(MapReduceJob[tuple[Decoding, int], Stretch, Hashes, Spooled | Copies | None]):
    def map(self, stretch: Stretch) -> Iterator[tuple[Key, Hashes]]:
        how, reducers = self.given
        if isinstance(stretch.samples, list):
            decoded, digests = spool_pictures(contents_at(stretch.samples), how, self.threads, self.folder)
        else:
            decoded, digests = None, stretch.samples
        self.report(decoded)
        buckets = digests.view("<u8")[::2] % reducers
        for bucket in np.unique(buckets).tolist():
            rows = np.flatnonzero(buckets == bucket)
            yield Key(partition=bucket), Hashes(digests[rows], stretch.first + rows)

    def reduce(self, _: Key, hashes: Iterator[Hashes]) -> Copies:
        return copies_among(*map(np.concatenate, zip(*hashes, strict=True)))


def spooled(runner: Runner, samples: Samples, how: Decoding, progress: Progress | None) -> Spool:
    """Arrays are read by this process, and need no job."""
    task, folder = task_class(samples.targets.kind), runner.depot.lasting_folder("spool")
    if (count := len(samples.targets.distinct)) > task.max_labels:
        raise Error(f"the source has {count:,} different labels, past the limit of {task.max_labels:,}.")
    if samples.prepared:
        how = _for_stored(how, samples.prepared.inputs.levels)

    def decode(pictures: Pictures, digests: NDArray[Any], take: Callable[[int, Spooled], None]) -> list[Copies]:
        each, reducers = files_a_task(len(pictures)), math.ceil(len(samples) / HASHES_A_REDUCER)
        starts = range(0, len(pictures), each)

        def stretches() -> Iterator[Stretch]:
            for start in starts:
                yield Stretch(start, delivered(runner, pictures[start : start + each].addresses(), folder))
            yield Stretch(len(pictures), digests)

        def taken(number: int, report: Spooled | Copies | None) -> None:
            if isinstance(report, Spooled):
                take(starts[number], report)
                if progress:
                    progress(starts[number] + len(report.sizes), len(pictures))

        needs = Needs(reducers, INTERPRETER_MB + DECODER_MB, 2 * INTERPRETER_MB, useful_threads=MAX_THREADS)
        mappers, libraries = len(starts) + bool(len(digests)), libraries_for(runner, [pictures])
        work = Work(DecodingJob, (how, reducers), stretches(), mappers, needs, folder=folder, libraries=libraries)
        return [output for output in run_reporting(runner, work, in_order(taken)) if isinstance(output, Copies)]

    return Spool(samples, how, task.misfit, folder, decode)


def _for_stored(how: Decoding, stored: Levels) -> Decoding:
    """A data set's pictures have their bands and their range already. Any that join them get that range."""
    how.target.levels.require_fitting(stored, "the data set", "the model")
    return how._replace(
        target=how.target._replace(levels=AS_STORED if stored.changes_bytes else stored), measures=False
    )
