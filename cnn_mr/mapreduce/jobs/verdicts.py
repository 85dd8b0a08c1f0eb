"""Judges networks' answers for each of their validation samples."""

from collections.abc import Sequence

import numpy as np

from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, by_model, on_shards
from cnn_mr.models import inference
from cnn_mr.tasks.task import Verdict


class VerdictsJob(MapJob[None, ShardAddress, list[Verdict]]):
    def map(self, address: ShardAddress) -> list[Verdict]:
        model = self.model(address.model)
        with address.opened() as shard, np.errstate(all="ignore"):
            samples = shard.samples("validation")
            blocks = inference.scored(model, shard, "validation", samples) if samples else ()
            return [verdict for block in blocks for verdict in model.task.verdicts(*block, model.readout())]


def verdicts_of(runner: Runner, trials: Sequence[Trial]) -> list[list[Verdict]]:
    outputs = by_model(runner.run(on_shards(runner, VerdictsJob, None, trials)), [trial.shards for trial in trials])
    return [[verdict for shard in shards for verdict in shard] for shards in outputs]
