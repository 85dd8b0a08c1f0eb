"""`report`: a run on one page."""

import logging
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from cnn_mr.checkpoints.run import files_read, open_checkpoint
from cnn_mr.checkpoints.seen import count_seen, seen_warning
from cnn_mr.commands import Code, StrPath, each_of
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.load import model_here
from cnn_mr.commands.opening import open_to_use
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import choose_split
from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.features import stored_features
from cnn_mr.models.model import AnyModel
from cnn_mr.reports.outcomes import outcomes_on
from cnn_mr.reports.suspects import suspects_in, usual_check
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage import Location
from cnn_mr.storage.audience import EVERYONE
from cnn_mr.storage.outputs import Kind, Output, head_of
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

PAGE = Kind("a report", lambda path: " · cnn-mr</title>\n<style>".encode() in head_of(path))
# matplotlib's settings and fonts are the whole process's.
_drawing = threading.Lock()


@checked
def report(
    run: StrPath,
    out: StrPath,
    *,
    dataset: StrPath | None = None,
    split: str | None = None,
    check: int | None = None,
    overwrite: bool = False,
    code: Code = (),
    backend: str = "auto",
    conf_path: StrPath | None = None,
) -> dict[str, Any]:
    """Write one self-contained HTML file about a checkpoint, or a run. The run may still be training.

    Mistakes and feature maps come from `split` of `dataset`: by default the run's own test split, or failing that its
    validation or training split. If the run's data set is gone, the page does without them.

    The labels of that split, and of `check` training and validation samples, are checked. By default those are as many
    as take a few minutes. The result has the tenth that are most likely wrong, as `suspects`.
    """
    if check is not None and check < 0:
        raise Error(f"--check must not be negative, but is {check}.")
    with uninterrupted():  # matplotlib takes longer to import than most commands to run.
        from cnn_mr.reports.page import page

    storage = Configuration(conf_path).storage
    inputs = [*files_read(storage.locate(run)), *map(storage.locate, [*each_of(code), *filter(None, [dataset])])]
    output, audience = Output(storage.locate(out), inputs, overwrite), EVERYONE
    output.require_room_for(PAGE)
    model = open_to_use(run, storage, code).with_code(read_modules(code), run, with_loss=False)
    metadata, outcomes, suspects, warning = model.metadata, None, None, None
    try:
        if not (address := dataset or metadata.dataset):
            raise Error("the run does not say where its data set is.")
        data = DataSet.open(storage.locate(address))
        if not dataset and data.manifest.fingerprint != metadata.fingerprint:
            raise Error(f"{address} is no longer the data set that the run was trained on.")
    except Error as error:
        if dataset:
            raise
        log.warning("The report will show no samples: %s Name the data with --dataset.", str(error).splitlines()[0])
    else:
        output, audience = replace(output, inputs=[*inputs, data.folder]), data.folder.readers(output.place)
        split = choose_split(data.manifest.class_counts, split, address)
        numbers = model.numbers_for(data.manifest, split, run, address)
        if model.task.takes_images:
            warning = seen_warning(
                count_seen(model.checkpoint, data, split, storage.locate), data.manifest.samples(split), split
            )
            here, names = (
                model_here(model.for_inference(), backend),
                {own: data.inputs_of(own) for own in data.manifest.class_counts},
            )
            with data.on_this_machine() as local, _features(storage.locate(run), model, data) as features:
                outcomes = outcomes_on(here, local, names[split], split, numbers)
                if check != 0:
                    most = (check or usual_check(here, bool(features))) * _knows_all(model, data)
                    suspects = suspects_in(here, local, features, names, numbers, outcomes, most)
    if metadata.fingerprint and not metadata.stopped:  # The curves go on past a checkpoint that a run has gone back to.
        model = model.amended(history=open_checkpoint(storage.locate(run)).metadata.history)
    with _drawing:
        content = page(str(run), model, outcomes, suspects, warning)
    output.write(PAGE, content.encode(errors="backslashreplace"), audience)
    result = {"out": str(out), "iteration": metadata.iteration, "split": outcomes and outcomes.split}
    return result | {"suspects": suspects.listed if suspects else []}


def _knows_all(model: AnyModel, data: DataSet) -> bool:
    """Another data set's training split may have classes that the network cannot judge."""
    model = model.for_labels(data.manifest.inputs.classes)
    return set(data.manifest.inputs.classes) <= set(model.metadata.inputs.classes) or bool(data.manifest.inputs.units)


def _features(run: Location, model: TrainingModel, data: DataSet) -> AbstractContextManager[DataSet | None]:
    """Those that the run has stored of this data set, which spare most of the network."""
    stored = stored_features(run, data, model)
    return stored.on_this_machine() if stored else nullcontext()
