"""Gives checkpoints the statistics that their own weights have under batch normalisation."""

from contextlib import suppress

import numpy as np

from cnn_mr.checkpoints import file
from cnn_mr.checkpoints.run import Run
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.jobs.measuring import MeasuringJob
from cnn_mr.mapreduce.parcel import Parcel
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.work import Needs, Work
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import model_of
from cnn_mr.training.statistics import samples_to_measure


def measured(runner: Runner, dataset: DataSet, model: TrainingModel, samples: int | None = None) -> Array:
    """On about this many training samples of each shard, or on all."""
    shards, needs = model.metadata.shards, Needs.to_run(model)._replace(mapper_uses_storage=False)
    given, parcel = {"samples": samples, "shards": shards}, Parcel.of(model, runner.depot)
    if not (output := runner.run(Work(MeasuringJob, shards, dataset, given, needs, parcel))):
        raise Error("the job delivered no statistics, so its result was not used.")
    return np.asarray(output[0][1])


def with_statistics(model: TrainingModel, statistics: Array) -> TrainingModel:
    return model.with_values(model.values._replace(statistics=statistics)).amended(estimated_statistics=False)


class Estimates:
    """A mean of replicas is stored with estimated statistics, and the next iteration measures them.

    Writing each checkpoint twice would double the driver's traffic, so those that the run keeps are mended as it ends.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._measured = run, dict[int, Array]()
        self._inherited = list(run.iterations)

    def note(self, iteration: int, statistics: Array) -> None:
        known = self._measured | {iteration: statistics}
        self._measured = {number: own for number, own in known.items() if number in self._run.iterations}

    def mend_known(self) -> None:
        """This needs no job, so it is also done after an error or an interruption."""
        for iteration in filter(self._measured.__contains__, self._run.iterations):
            model = model_of(file.load(self._run.path(iteration)))
            self._run.replace(with_statistics(model, self._measured.pop(iteration)).checkpoint)

    def mend_inherited(self, runner: Runner, dataset: DataSet, latest: TrainingModel) -> None:
        """Those that a killed driver has left."""
        inherited = self._inherited if latest.graph.statistics.size else ()
        for iteration in (number for number in self._run.iterations[:-1] if number in inherited):
            with suppress(file.Damaged):
                if (checkpoint := file.load(self._run.path(iteration))).metadata.estimated_statistics:
                    model = model_of(checkpoint).with_code(latest.checkpoint.code, self._run.folder)
                    here = model.amended(backend=latest.metadata.backend)
                    statistics = measured(runner, dataset, here, samples_to_measure(model.metadata.shards))
                    self._run.replace(with_statistics(model, statistics).checkpoint)
