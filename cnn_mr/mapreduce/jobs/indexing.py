"""Indexes remote WebDataset shards, so that only their labels and their pictures' addresses reach the driver."""

import math
from collections.abc import Sequence

from cnn_mr.datasets.readers.tar_index import STREAMING_BYTES, Index, Request, indexed
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.storage.extents import Extent

_NEEDS = Needs(mapper_mb=INTERPRETER_MB + DECODER_MB, record_mb=32)
# A task indexes about this much of small shards.
_TASK_BYTES = 2**28


class IndexingJob(MapJob[Request, Sequence[tuple[Extent, str]], list[Index]]):
    def map(self, shards: Sequence[tuple[Extent, str]]) -> list[Index]:
        return [indexed(*shard, self.given, self.folder, STREAMING_BYTES) for shard in shards]


def index_shards(runner: Runner, shards: Sequence[tuple[Extent, str]], request: Request) -> list[Index]:
    """Each shard comes with what it is called."""
    each = math.ceil(_TASK_BYTES * len(shards) / sum(extent.size for extent, _ in shards))
    inputs = [shards[start : start + each] for start in range(0, len(shards), each)]
    work = Work(IndexingJob, request, inputs, len(inputs), _NEEDS, folder=runner.depot.lasting_folder("archive"))
    return [index for indexes in runner.run(work) for index in indexes]
