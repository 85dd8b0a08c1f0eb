"""Takes runs from their first checkpoint to their last. All that are at the same stage share its jobs."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from cnn_mr.checkpoints.checkpoint import Record, StopReason
from cnn_mr.checkpoints.run import Run
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.graph.ops.op import Array
from cnn_mr.mapreduce.estimates import Estimates
from cnn_mr.mapreduce.features import FeatureStore
from cnn_mr.mapreduce.finishing import finish_earlier, finished
from cnn_mr.mapreduce.jobs.head import fit_heads
from cnn_mr.mapreduce.jobs.iteration import run_iteration
from cnn_mr.mapreduce.next_model import Diverged, next_model
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.mapreduce.shards import Trial
from cnn_mr.mapreduce.together import Steps, shared, together
from cnn_mr.runtime.executor import Tally
from cnn_mr.storage.arrays import AnyArray
from cnn_mr.training import head
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Training:
    """A run that is under way. Its `model` is the latest, and is parked in the depot.

    Its jobs read the `samples`, which are the data set or its features. `stored` is told of each new checkpoint.
    One that `is_brief` is cheaper to repeat than to store, so only its last checkpoint is kept.
    """

    run: Run
    dataset: DataSet
    samples: DataSet
    model: TrainingModel
    estimates: Estimates
    stored: Callable[[TrainingModel], None]
    is_brief: bool = False
    has_diverged: bool = False

    @property
    def trial(self) -> Trial:
        return Trial(self.model, self.samples)

    @property
    def reason_to_stop(self) -> StopReason | None:
        return self.model.recipe.stop.reason(self.model.checkpoint)


class Driver:
    """Only one model at a time is in its memory. A run that diverges ends only itself."""

    def __init__(self, runner: Runner, features: FeatureStore) -> None:
        self._runner, self._depot, self._features = runner, runner.depot, features
        self._trainings: list[Training] = []

    def add(
        self, run: Run, dataset: DataSet, model: TrainingModel, stored: Callable[[TrainingModel], None] = lambda _: None
    ) -> Training:
        """The run must be claimed."""
        self._trainings.append(Training(run, dataset, dataset, self._depot.parked(model), Estimates(run), stored))
        return self._trainings[-1]

    def start(self, trainings: Iterable[Training], began: float | None = None) -> None:
        """Gives them their features and fits their new heads. Those count as work since it `began`."""
        began = began or time.perf_counter()
        self._together(trainings, lambda training: self._start(training, began))

    def iterate(self, trainings: Iterable[Training]) -> None:
        """One job, which also validates the models that it starts from."""
        began = time.perf_counter()
        self._together(trainings, lambda training: self._iterate(training, began))
        self._depot.sweep(training.model for training in self._trainings)

    def finish(self, trainings: Iterable[Training]) -> None:
        """Each must have a reason to stop."""
        self._together(trainings, self._finish)

    def model_of(self, training: Training) -> TrainingModel:
        """With its weights."""
        return self._depot.loaded(training.model)

    def drop(self, training: Training) -> None:
        """Its run stays as it is, and can be resumed."""
        self._trainings.remove(training)
        with suppress(Error):
            training.estimates.mend_known()

    @contextmanager
    def dropping_all(self) -> Iterator[None]:
        try:
            yield
        finally:
            for training in list(self._trainings):
                self.drop(training)

    def _together(self, trainings: Iterable[Training], stage: Callable[[Training], Steps[None]]) -> None:
        def guarded(training: Training) -> Steps[None]:
            try:
                yield from stage(training)
            except Diverged as diverged:
                training.has_diverged = True
                if diverged.from_the_start:
                    training.run.go_back()

        together(self._runner, (guarded(training) for training in trainings if not training.has_diverged))

    def _start(self, training: Training, began: float) -> Steps[None]:
        model, dataset = training.model, training.dataset
        head_alone = None if model.metadata.history else head.to_fit(self._depot.loaded(model))
        head_alone = head_alone and self._depot.parked(head_alone)
        features = None
        if self._features.serves(Trial(model, dataset)):
            training.samples = features = yield from shared(self._features.of, Trial(model, dataset))
        if not head_alone:
            return
        if not (features and head_alone.frozen_cut == model.frozen_cut):
            features = yield from shared(self._features.of, Trial(head_alone, dataset))
        weights, tally = yield from shared(_fitted_heads, Trial(head_alone, features))
        training.stored(self._store(training, self._with_head(training, head_alone, np.asarray(weights), tally, began)))

    def _with_head(
        self, training: Training, head_alone: TrainingModel, weights: Array, tally: Tally, began: float
    ) -> TrainingModel:
        """That is its iteration 0, in place of the method's warm start."""
        if not math.isfinite(tally.loss):
            raise Diverged(from_the_start=False)
        model, seconds = training.model, round(time.perf_counter() - began, 4)
        record = Record(
            iteration=0,
            loss=tally.loss / tally.samples,
            samples=tally.samples,
            epochs=round(tally.samples / training.dataset.manifest.samples("train"), 6),
            seconds=seconds,
            mapper_seconds=(seconds,),
            backend=model.metadata.backend,
        )
        named = head_alone.graph.named(self._depot.loaded(head_alone).values._replace(weights=weights))
        return model.with_values(model.graph.flat(named)).amended(history=(record,))

    def _iterate(self, training: Training, began: float) -> Steps[None]:
        outcome = yield from shared(run_iteration, training.trial)
        model = next_model(self._depot, training.trial, outcome, began, training.estimates.note)
        training.stored(self._store(training, model))

    def _finish(self, training: Training) -> Steps[None]:
        reason = training.reason_to_stop
        latest = Trial((yield from finished(self._depot, training.trial, training.dataset)), training.samples)
        training.estimates.mend_known()
        yield from training.estimates.mend_inherited(self._depot, latest)
        yield from finish_earlier(self._depot, training.run, latest, training.dataset)
        self._store(training, self._depot.loaded(latest.model).amended(stopped=reason))

    def _store(self, training: Training, model: TrainingModel) -> TrainingModel:
        if model.metadata.stopped or not training.is_brief:
            training.run.store(model.checkpoint)
        training.model = self._depot.parked(model)
        return model


def _fitted_heads(runner: Runner, trials: Sequence[Trial]) -> list[tuple[AnyArray, Tally]]:
    return fit_heads(runner, trials, runner.depot.folder_for_arrays("head"))


def drive(
    runner: Runner,
    features: FeatureStore,
    dataset: DataSet,
    run: Run,
    model: TrainingModel,
    stored: Callable[[TrainingModel], None],
) -> TrainingModel:
    """One run, until its recipe says to stop. `stored` is told of each new checkpoint."""
    began, driver = time.perf_counter(), Driver(runner, features)
    features.keep_in(run, Trial(model, dataset))
    training = driver.add(run, dataset, model, stored)
    earlier = model.metadata.choices
    del model  # So that the driver holds only two iterations' weights at a time.
    with driver.dropping_all():
        driver.start([training], began)
        while not (training.has_diverged or training.reason_to_stop):
            driver.iterate([training])
        driver.finish([training])
    if training.has_diverged:
        raise Error(
            f"the loss became NaN or infinite, so the run stopped. Its last good checkpoint is "
            f"{run.path(run.iterations[-1])}.\n"
            "Lower the learning rate in the recipe, and train into another --out."
        )
    for choice in training.model.metadata.choices:
        if choice not in earlier:
            log.info("%s", choice.in_words())
    return driver.model_of(training)
