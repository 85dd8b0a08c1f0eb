"""Gathers networks' outputs for samples that they were not trained on."""

from collections.abc import Sequence

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.jobs.head import Features, on_features
from cnn_mr.mapreduce.jobs.judging import Folded
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, by_model, on_shards
from cnn_mr.models import inference
from cnn_mr.tasks.task import HeldOut
from cnn_mr.training import head

# The driver gets this many of a model's outputs from each job.
MOST_OUTPUTS = 2**22


class OutputsJob(MapJob[list[int], ShardAddress, HeldOut]):
    """It is given how many samples each model takes of a shard."""

    def map(self, address: ShardAddress) -> HeldOut:
        with address.opened() as shard:
            blocks = inference.scored(self.model(address.model), shard, "validation", self.given[address.model])
            return HeldOut.joined(list(blocks))


class OutOfFoldJob(MapJob[None, Folded, HeldOut]):
    def map(self, folded: Folded) -> HeldOut:
        with folded.features.gathered(model := self.model(self.number)) as shard:
            return head.out_of_fold(model, shard, folded.keys)


def on_validation(runner: Runner, trials: Sequence[Trial]) -> list[HeldOut]:
    """If no data set has the split, no job is run."""
    if not any(trial.dataset.manifest.samples("validation") for trial in trials):
        return [HeldOut.joined([]) for _ in trials]
    most = [max(1, MOST_OUTPUTS // trial.model.task.outputs // trial.shards) for trial in trials]
    outputs = runner.run(on_shards(runner, OutputsJob, most, trials))
    return list(map(HeldOut.joined, by_model(outputs, [trial.shards for trial in trials])))


def out_of_fold(runner: Runner, trials: Sequence[Trial], datasets: Sequence[DataSet]) -> list[HeldOut]:
    """For the training samples, from heads that are fitted to the other folds. The `datasets` have their images."""
    with runner.depot.folder("folds") as folder:
        inputs = list(map(Folded.of, [Features.of(runner, trial, ["train"]) for trial in trials], datasets))
        return list(runner.run(on_features(runner, OutOfFoldJob, trials, inputs, folder)))
