"""Writes shards, each from the samples that its order picks out of a spool."""

from collections.abc import Iterable

from cnn_mr.datasets.writer import Order, Written, carry_out
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import DECODER_MB, INTERPRETER_MB, Needs, Work
from cnn_mr.storage import Location


class WritingJob(MapJob[None, Order, Written]):
    def map(self, order: Order) -> Written:
        return carry_out(order, self.folder)


def write_shards(runner: Runner, orders: Iterable[Order], count: int, folder: Location) -> list[Written]:
    needs = Needs(mapper_mb=INTERPRETER_MB + DECODER_MB, record_mb=8)
    return runner.run(Work(WritingJob, None, orders, count, needs, folder=folder))
