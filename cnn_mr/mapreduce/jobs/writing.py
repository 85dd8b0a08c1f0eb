"""Writes shards, each from the samples that its order picks out of a spool."""

from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.writer import Contents, Dealt, Order, Written, carry_out, described, order_for
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.storage import Location
from cnn_mr.storage.location import Content


class WritingJob(MapJob[None, Order, Written]):
    def map(self, order: Order) -> Written:
        return carry_out(order, self.folder)


def write_shards(
    runner: Runner, contents: Contents, dealt: Dealt, folder: Location
) -> tuple[Manifest, dict[str, Content]]:
    """Arrays and texts have been read by this process, and need no job."""
    shards = len(next(iter(dealt.values())))
    orders = (order_for(contents, dealt, shard) for shard in range(shards))
    if not (contents.spool and contents.spool.samples.pictures.are_encoded.any()):
        return described(contents, dealt, [carry_out(order, folder) for order in orders])
    needs = Needs(mapper_mb=INTERPRETER_MB + DECODER_MB, record_mb=8)
    return described(contents, dealt, runner.run(Work(WritingJob, None, orders, shards, needs, folder=folder)))
