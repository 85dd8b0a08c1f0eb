"""One iteration: a checkpoint in, new weights out."""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from cnn_mr.datasets.shard import Shard
from cnn_mr.mapreduce import side_files
from cnn_mr.mapreduce.jobs.base import Pairs, ShardJob
from cnn_mr.models import inference
from cnn_mr.training.contribution import Contribution
from cnn_mr.training.iteration import Iteration

REPORTS, STEP = "reports", "step"


class Report(NamedTuple):
    """What a mapper tells the driver. `validation` is the score of the checkpoint that it started from."""

    shard: int
    samples: int
    loss: float
    shuffled_bytes: int
    began: float
    seconds: float
    validation: Any
    moments: Any
    remainder: Any
    activity: Any


def key_of(partition: int) -> str:
    """Hadoop hashes a key as a number in base 31. Spelt in that base, consecutive partitions go to a reducer each."""
    return "".join(chr(ord("A") + partition // 31**place % 31) for place in (2, 1, 0))


class IterationJob(ShardJob):
    """The method chooses the keys. There is no combiner, as it would add in no fixed order."""

    @cached_property
    def iteration(self) -> Iteration:
        return Iteration(self.model)

    def mapper(self, _: None, shard: Shard) -> Pairs:
        iteration, method = self.iteration, self.iteration.method
        given = self.fetched(side_files.of_mapper(shard.number)) if iteration.carries_rows else {}
        began, started = time.time(), time.perf_counter()
        contributions, *for_driver = iteration.map(shard, given)
        validation = inference.score(self.model, shard, "validation") if self.model.metadata.history else None
        seconds, sent = time.perf_counter() - started, 0

        for replica in method.receivers(shard.number, iteration.mappers):
            for number, contribution in enumerate(contributions):
                sent += sum(array.nbytes for array in contribution.payload)
                yield key_of(method.partition(replica, number)), (replica, number, contribution)
        report = Report._make([*contributions[0][:3], sent, began, seconds, validation, *for_driver])
        if iteration.carries_rows:  # Shuffled, every shard's rows would go through one reducer.
            self.leave(shard.number, [(REPORTS, [report])])
        else:
            yield REPORTS, report

    def reducer(self, key: str, values: Iterator[Any]) -> Pairs:
        if key == REPORTS:
            yield key, list(values)
            return
        iteration, slices = self.iteration, defaultdict(list)
        given = self.fetched(side_files.of_reducer(key)) if iteration.method.carries_rows else {}
        for replica, number, contribution in values:
            slices[replica, number].append(Contribution(*contribution))
        for (replica, number), contributions in slices.items():
            started = time.perf_counter()
            step = iteration.reduce(replica, number, contributions, given)
            yield STEP, (replica, number, step, time.perf_counter() - started)


if __name__ == "__main__":
    IterationJob.run()
