"""Passes samples through networks' frozen trunks, and writes their features as shards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cnn_mr.datasets.manifest import ShardEntry
from cnn_mr.datasets.shard import write_shard
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.jobs.base import MapJob
from cnn_mr.mapreduce.reports import run_metered
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import ShardAddress, Trial, by_model, on_shards
from cnn_mr.progress import Meter
from cnn_mr.storage import Location
from cnn_mr.storage.extents import unique
from cnn_mr.training import head

SPLITS = ("train", "validation")


class FeaturesJob(MapJob[None, ShardAddress, ShardAddress]):
    def map(self, address: ShardAddress) -> ShardAddress:
        model, entries = self.model(address.model), list[ShardEntry]()

        def features(split: str) -> Iterator[Array]:
            for block in head.features_of(model, shard, split):
                advance(len(block))
                yield block

        def write(path: Path) -> None:
            content = {split: (shard.labels(split), features(split)) for split in filter(shard.samples, SPLITS)}
            entries.append(write_shard(path, head.feature_shape(model), content, "features"))

        with address.opened() as shard, self.progress() as advance:
            self.folder.put({(name := unique("features")): write})
        return address._replace(place=self.folder / name, entry=entries[0])


def compute_features(runner: Runner, trials: Sequence[Trial], folder: Location) -> list[Sequence[ShardAddress]]:
    """Each trial's shards of them, which lie in `folder`."""
    total = sum(trial.dataset.manifest.samples(split) for trial in trials for split in SPLITS)
    work = replace(on_shards(runner, FeaturesJob, None, trials), folder=folder)
    shards = run_metered(runner, work, total, Meter("Computed the features of"))
    return by_model(shards, [trial.shards for trial in trials])
