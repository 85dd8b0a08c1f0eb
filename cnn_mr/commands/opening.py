"""Opens a model for its answers. A run means its best checkpoint if the last is ruined, and never estimates."""

import logging
from contextlib import suppress
from dataclasses import replace

from cnn_mr.checkpoints import file
from cnn_mr.checkpoints.run import DATASET, Run
from cnn_mr.commands import Code, StrPath, open_model, runner_for
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.nodes import choose_backend
from cnn_mr.mapreduce.statistics import measured, with_statistics
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage import Access
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.recipe_file import model_of
from cnn_mr.training.statistics import LEAST_MEASURED, MEASURED_SAMPLES, samples_to_measure

log = logging.getLogger(__name__)


def open_to_use(address: StrPath, storage: Access, code: Code = ()) -> TrainingModel:
    """The user's `code` serves only to measure statistics."""
    place = storage.locate(address)
    model = open_model(place, which=Run.meant)
    if not model.metadata.estimated_statistics:
        return model
    run = Run(place if (is_a_run := place.kind() == "folder") else place.parent.parent)
    if dataset := _trained_on(model, run, storage):
        log.info("%s is unfinished, so its batch normalisation is first measured on training samples.", place)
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


def _trained_on(model: TrainingModel, run: Run, storage: Access) -> DataSet | None:
    for address in filter(None, [str(run.folder / DATASET), model.metadata.dataset]):
        with suppress(Error):
            if (dataset := DataSet.open(storage.locate(address))).manifest.fingerprint == model.metadata.fingerprint:
                return dataset
    return None


def _with_measured_statistics(model: TrainingModel, dataset: DataSet, code: Code, origin: object) -> TrainingModel:
    """On this machine. Shards are shuffled, so the first few will do."""
    shards = dataset.manifest.shards[: MEASURED_SAMPLES // LEAST_MEASURED]
    some = replace(dataset, manifest=dataset.manifest.changed(shards=shards))
    ready = model.with_code(read_modules(code), origin, with_loss=False).for_inference().amended(shards=len(shards))
    with runner_for("inline", Configuration(mrjob_args=["--no-conf"])) as here:
        ready, _ = choose_backend(here, "auto", ready)
        return with_statistics(model, measured(here, some, ready, samples_to_measure(len(shards))))
