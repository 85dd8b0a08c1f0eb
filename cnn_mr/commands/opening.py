"""Opens a model for its answers. A run means its best checkpoint if the last is ruined, and never estimates."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import accumulate

from cnn_mr.checkpoints import file
from cnn_mr.checkpoints.checkpoint import Checkpoint, Metadata
from cnn_mr.checkpoints.run import DATASET, Run, open_checkpoint
from cnn_mr.checkpoints.seen import trained_on
from cnn_mr.checkpoints.study import winner_or_itself
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.jobs.measuring import measured, with_statistics
from cnn_mr.mapreduce.jobs.probe import choose_backend
from cnn_mr.mapreduce.jobs.scoring import Scoring, score
from cnn_mr.mapreduce.machine import usable_cores
from cnn_mr.mapreduce.runners import Runner, Settings, make_runner
from cnn_mr.mapreduce.shards import Trial, first_shards
from cnn_mr.models.importing import import_model
from cnn_mr.models.inference import loss_and_accuracy, rare_macro_recall
from cnn_mr.models.resources import useful_threads
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage import Access, Location
from cnn_mr.storage.location import Listing
from cnn_mr.training.expectations import Told, announce, as_told
from cnn_mr.training.pretrained import model_of_imported
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import model_of
from cnn_mr.training.statistics import LEAST_MEASURED, MEASURED_SAMPLES

log = logging.getLogger(__name__)

VALIDATED_SAMPLES = 500


def open_model(
    place: Location, found: Listing | None = None, which: Callable[[Run], Checkpoint] = Run.latest
) -> TrainingModel:
    """`place` is a checkpoint, a run, a study, or another program's model."""
    found = found or place.look()
    imported = import_model(place, found)
    return model_of_imported(*imported) if imported else model_of(open_checkpoint(place, found, which))


def open_for_answers(
    address: str, storage: Access, code: Sequence[str], stages: int = 1, preprocessing: Told = ()
) -> TrainingModel:
    """Ready to look at images. It needs none of the user's code for the loss."""
    model = open_to_use(address, storage, code, preprocessing)
    announce(model, address)
    if not model.task.takes_images:
        raise Error(
            f"{address} is for {model.task.subject}, and takes no images.\nUse `generate`, `evaluate` or `export`."
        )
    return model.with_code(read_modules(code), address, with_loss=False).for_inference(stages)


def model_here(model: TrainingModel, backend: str = "auto", threads: int | None = None) -> TrainingModel:
    """Set to compute in this process."""
    with _runner_here(threads) as runner:
        model, _ = choose_backend(runner, backend, model)
    return replace(model, threads=min(max(1, usable_cores() // model.stages), threads or useful_threads(model)))


def open_to_use(address: str, storage: Access, code: Sequence[str] = (), preprocessing: Told = ()) -> TrainingModel:
    """The user's `code` serves only to measure and validate an unfinished run."""
    model = as_told(open_model(place := winner_or_itself(storage.locate(address))), preprocessing, address)
    is_a_run = bool(model.metadata.fingerprint) and place.kind() == "folder"
    run, latest = Run(place if is_a_run else place.parent.parent), model.metadata
    is_unvalidated = is_a_run and latest.validated() and latest.history[-1].validation_loss is None
    if is_unvalidated and (dataset := trained_on(model.metadata, storage.locate, str(run.folder / DATASET))):
        log.info("%s is unfinished, so its latest checkpoint is validated first.", place)
        model = _with_measured_statistics(model, dataset, code, place)
        with suppress(Error):  # It may have a loss of the user's, whose code is not given.
            latest = _validated(model, dataset, code, place)
    if is_a_run and (better := run.better_than(latest)):
        model = model_of(better)
    if not model.metadata.estimated_statistics:
        return model
    if dataset := trained_on(model.metadata, storage.locate, str(run.folder / DATASET)):
        return _with_measured_statistics(model, dataset, code, place)
    for iteration in reversed(run.iterations if is_a_run else ()):
        earlier = file.load(run.path(iteration))
        if earlier.metadata.history and not earlier.metadata.estimated_statistics:
            log.warning("%s is unfinished and its data set is gone, so it means its iteration %d.", place, iteration)
            return model_of(earlier)
    raise Error(
        f"{place} is unfinished, and the data set to measure its batch normalisation on is not in "
        f"{model.metadata.dataset}.\nLet the run finish, with `train --resume`."
    )


def _with_measured_statistics(
    model: TrainingModel, dataset: DataSet, code: Sequence[str], origin: object
) -> TrainingModel:
    if not model.metadata.estimated_statistics:
        return model
    log.info("Measuring batch normalisation on training samples, since %s has only estimates.", origin)
    some = first_shards(dataset, MEASURED_SAMPLES // LEAST_MEASURED)
    with _here(model.with_code(read_modules(code), origin, with_loss=False), some) as (runner, ready):
        [statistics] = measured(runner, [Trial(ready, some)])
    return with_statistics(model, statistics)


def _validated(model: TrainingModel, dataset: DataSet, code: Sequence[str], origin: object) -> Metadata:
    """With the figures of enough validation samples to tell whether it is ruined."""
    counts = accumulate(shard.samples.get("validation", 0) for shard in dataset.manifest.shards)
    some = first_shards(dataset, 1 + sum(count < VALIDATED_SAMPLES for count in counts))
    with _here(model.with_code(read_modules(code), origin), some) as (runner, ready):
        [scores] = score(runner, [Trial(ready.without_rebalancing(), some)], Scoring("validation"))
    loss, accuracy = loss_and_accuracy(scores)
    *earlier, last = model.metadata.history
    last = last.changed(
        validation_loss=loss if math.isfinite(loss) else math.inf,
        validation_accuracy=accuracy,
        validation_macro_recall=rare_macro_recall(scores, dataset.manifest),
        validation_samples=model.task.trials(some.manifest.samples("validation")),
    )
    return model.metadata.changed(history=(*earlier, last))


@contextmanager
def _here(model: TrainingModel, dataset: DataSet) -> Iterator[tuple[Runner, TrainingModel]]:
    with _runner_here() as runner:
        ready = model.for_inference().amended(shards=len(dataset.manifest.shards))
        yield runner, choose_backend(runner, "auto", ready)[0]


def _runner_here(threads: int | None = None) -> Runner:
    return make_runner("inline", Settings(Configuration(mrjob_args=["--no-conf"]), threads=threads))
