"""Gives checkpoints the statistics that their own weights have under batch normalisation."""

from contextlib import suppress

from cnn_mr.checkpoints import file
from cnn_mr.checkpoints.run import Run
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.depot import Depot
from cnn_mr.mapreduce.jobs.measuring import measured, with_statistics
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.mapreduce.together import Steps, shared
from cnn_mr.training.recipe_file import model_of


class Estimates:
    """A mean of replicas is stored with estimated statistics, and the next iteration measures them.

    Writing each checkpoint twice would double the driver's traffic, so those that the run keeps are mended as it ends.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._measured = run, dict[int, Array]()
        self._inherited = list(run.iterations)

    def note(self, trial: Trial, statistics: Array) -> None:
        known = self._measured | {trial.model.metadata.iteration: statistics}
        self._measured = {number: known[number] for number in self._run.iterations if number in known}

    def mend_known(self) -> None:
        """This needs no job, so it is also done after an error or an interruption."""
        for iteration in filter(self._measured.__contains__, self._run.iterations):
            model = model_of(file.load(self._run.path(iteration)))
            self._run.replace(with_statistics(model, self._measured.pop(iteration)).checkpoint)

    def mend_inherited(self, depot: Depot, latest: Trial) -> Steps[None]:
        """Those that a killed driver has left."""
        inherited = self._inherited if latest.model.graph.statistics.size else ()
        for iteration in [number for number in self._run.iterations[:-1] if number in inherited]:
            with suppress(file.Damaged):
                model = model_of(file.load(self._run.path(iteration)))
                if model.metadata.estimated_statistics:
                    model = depot.parked(model.with_code(latest.model.checkpoint.code, self._run.folder))
                    here = model.amended(backend=latest.model.metadata.backend)
                    statistics = yield from shared(measured, latest._replace(model=here))
                    self._run.replace(with_statistics(depot.loaded(model), statistics).checkpoint)
