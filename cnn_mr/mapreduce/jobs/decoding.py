"""Decodes picture files into a spool. The reducers find the copies, by their hashes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.resizing import Resizing
from cnn_mr.datasets.spooling import copies_among, spool_pictures
from cnn_mr.datasets.whereabouts import contents_at
from cnn_mr.mapreduce.jobs.base import Job, Pairs
from cnn_mr.mapreduce.shuffle import key_of


class DecodingJob(Job):
    def mapper(self, number: int, stretch: dict[str, Any]) -> Pairs:
        """A stretch has the number of its `first` sample, and either `pictures` or ready `digests`."""
        given, spooled, digests = self.given, None, stretch.get("digests")
        if digests is None:
            size, channels, resizing, bits = given["target"]
            target = Target(size and tuple(size), channels, resizing and Resizing(**resizing), bits)
            files = contents_at(stretch["pictures"])
            spooled, digests = spool_pictures(
                files, target, given["holds"], given["skip_bad"], self.threads, self.folder
            )
        self.report(number, spooled)
        buckets = digests.view("<u8")[::2] % given["reducers"]
        for bucket in np.unique(buckets).tolist():
            yield key_of(bucket), (digests[buckets == bucket], stretch["first"] + np.flatnonzero(buckets == bucket))

    def reducer(self, key: str, values: Iterator[Any]) -> Pairs:
        yield "copies", copies_among(*map(np.concatenate, zip(*values, strict=True)))


if __name__ == "__main__":
    DecodingJob.run()
