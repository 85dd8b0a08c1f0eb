"""The jobs of `prepare`. One decodes the pictures and finds the copies, and another writes the shards."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnn_mr.datasets.samples import Pictures
from cnn_mr.datasets.source import Rows
from cnn_mr.datasets.spool import Decoding
from cnn_mr.datasets.spooling import Spooled, copies_among
from cnn_mr.datasets.writer import Order, Written, carry_out
from cnn_mr.mapreduce.jobs.decoding import decode_pictures
from cnn_mr.mapreduce.jobs.writing import write_shards
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.progress import Progress
from cnn_mr.storage import Location


class Preparer:
    """A spool's decoder, and its shards' writer. Until a picture has been decoded, nothing needs a job."""

    def __init__(self, runner: Runner, progress: Progress | None) -> None:
        self.runner, self._progress = runner, progress
        self._has_pictures = False
        self.folder: Location = runner.depot.lasting_folder("prepare")

    def spool(
        self, pictures: Pictures, how: Decoding, digests: NDArray[Any], take: Callable[[int, Spooled], None]
    ) -> Rows:
        def taken(first: int, spooled: Spooled) -> None:
            take(first, spooled)
            if self._progress:
                for done in range(first, first + len(spooled.sizes)):
                    self._progress(done + 1, len(pictures))

        originals, self._has_pictures = np.arange(len(pictures) + len(digests)), bool(pictures)
        found: Sequence[tuple[Rows, Rows]]
        if pictures:
            found = decode_pictures(self.runner, pictures, how, digests, taken)
        else:
            found = [copies_among(digests, originals)]
        for copies, firsts in found:
            originals[copies] = firsts
        return originals

    def write(self, orders: Iterable[Order], count: int) -> list[Written]:
        if not self._has_pictures:
            return [carry_out(order, self.folder) for order in orders]
        return write_shards(self.runner, orders, count, self.folder)
