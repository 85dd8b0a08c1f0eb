"""Jobs on several models at once, with a mapper for each shard of each model's data set."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.manifest import ShardEntry, shard_name
from cnn_mr.datasets.shard import Shard
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.base import Given, Job, Output
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shipped import ShippedModel
from cnn_mr.mapreduce.work import Needs, Work
from cnn_mr.storage import Location
from cnn_mr.storage.served import Served
from cnn_mr.training.recipe import TrainingModel


class Trial(NamedTuple):
    """A model, and the data set that a job runs it on. A run is one trial."""

    model: TrainingModel
    dataset: DataSet

    @property
    def shards(self) -> int:
        return len(self.dataset.manifest.shards)


class ShardAddress(NamedTuple):
    """Shard `number` of a data set, for the job's model of that number."""

    place: Location
    entry: ShardEntry
    number: int
    model: int = 0

    @contextmanager
    def opened(self) -> Iterator[Shard]:
        """On this machine. An error names the shard itself, and not its copy."""
        with self.place.on_this_machine() as path:
            try:
                yield Shard(self.number, path, self.entry)
            except Error as error:
                name = self.place.name if isinstance(self.place, Served) else str(self.place)
                error.args = (str(error).replace(str(path), name),)
                raise


def shards_of(dataset: DataSet, model: int = 0) -> list[ShardAddress]:
    entries = enumerate(dataset.manifest.shards)
    return [ShardAddress(dataset.folder / shard_name(number), entry, number, model) for number, entry in entries]


def first_shards(dataset: DataSet, count: int) -> DataSet:
    """Samples are shuffled among the shards, so these stand for all."""
    return replace(dataset, manifest=dataset.manifest.changed(shards=dataset.manifest.shards[:count]))


def on_shards(
    runner: Runner,
    job: type[Job[Given, ShardAddress, Output]],
    given: Given,
    trials: Sequence[Trial],
    needs: Needs | None = None,
    with_state: bool = False,
    mappers: Sequence[int] = (),
) -> Work[Given, ShardAddress, Output]:
    """Without `needs`, a mapper only runs its model, and reaches no storage by itself.

    `mappers` are how many of its shards each trial uses, if not all.
    """
    datasets = [runner.stage(trial.dataset) for trial in trials]
    if mappers:
        datasets = list(map(first_shards, datasets, mappers))
    inputs = [shard for number, dataset in enumerate(datasets) for shard in shards_of(dataset, number)]
    models = [ShippedModel.of(trial.model, runner.depot, with_state) for trial in trials]
    needs = needs or Needs.of_all(Needs.to_run(trial.model) for trial in trials)._replace(mapper_uses_storage=False)
    return Work(job, given, inputs, len(inputs), needs, models, datasets=datasets)


def by_model(outputs: Sequence[Output], counts: Sequence[int]) -> list[Sequence[Output]]:
    """A job's outputs, of which each model should have that many."""
    if len(outputs) != sum(counts):
        raise Error(f"the job delivered {len(outputs)} of its {sum(counts)} results, so they were not used.")
    return [outputs[end - count : end] for count, end in zip(counts, accumulate(counts), strict=True)]
