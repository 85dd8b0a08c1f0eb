"""`report`: a run on one page."""

import logging
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Annotated, Any

from cnn_mr.checkpoints.run import DATASET, files_read, open_checkpoint
from cnn_mr.checkpoints.seen import trained_on
from cnn_mr.checkpoints.study import study_at
from cnn_mr.commands import command, scored
from cnn_mr.commands.opening import model_here, open_to_use
from cnn_mr.commands.options import ComputingOptions, Overwrite, Source, Split
from cnn_mr.commands.scored import Scored, ScoringOptions
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.source import Labels
from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted
from cnn_mr.mapreduce.features import stored_features
from cnn_mr.models.model import AnyModel
from cnn_mr.options import Address, Argument, Flag, Whole
from cnn_mr.reports.copies import Copies, copies_in
from cnn_mr.reports.masks import MaskOutcomes, mask_outcomes_on
from cnn_mr.reports.outcomes import Outcomes, outcomes_on
from cnn_mr.reports.suspects import Suspects, out_of_fold_in, suspects_in, usual_check
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage import Location
from cnn_mr.storage.audience import EVERYONE
from cnn_mr.storage.outputs import Kind, Output, head_of
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

PAGE = Kind("a report", lambda path: " · cnn-mr</title>\n<style>".encode() in head_of(path))
# matplotlib's settings and fonts are the whole process's.
_drawing = threading.Lock()


class ReportOptions(ComputingOptions, ScoringOptions):
    run: Annotated[Address, Argument("A run, finished or not, a checkpoint or a study.", "RUN")]
    out: Annotated[Address, Flag("The page to write.", "FILE.html")]
    dataset: Annotated[
        Source | None, Flag("What to show, as for `evaluate`. Default: the run's own data set.", "DATASET|SOURCE")
    ] = None
    split: Split = None
    check: Annotated[
        Whole | None, Flag("Training samples to check for wrong labels. Default: a few minutes' worth.", "N")
    ] = None
    overwrite: Overwrite = False


@command
def report(options: ReportOptions) -> dict[str, Any]:
    """Write one HTML file with the curves, the mistakes, doubtful labels, copies and the filters.

    If the run's data set is gone, the page does without samples. The labels of the split, and of `check` of a
    data set's training and validation samples, are checked. The result has the tenth that are most likely wrong,
    as `suspects`. For masks, the page has each class's IoU and overlays of the worst pictures instead.
    """
    with uninterrupted():  # matplotlib takes longer to import than most commands to run.
        from cnn_mr.reports.page import page

    run, storage = options.run, options.storage
    files = [*options.code, *([options.dataset] if isinstance(options.dataset, str) else [])]
    inputs = [*files_read(storage.locate(run)), *map(storage.locate, files)]
    output, audience = Output(storage.locate(options.out), inputs, options.overwrite), EVERYONE
    # A list may name pictures anywhere, so these are not among the `inputs`.
    if output.require_room_for(PAGE) and options.dataset is not None and is_picture(output.place.name):
        raise Error(f"{options.out} may be one of the pictures, and is never replaced.\nChoose another --out.")
    model = open_to_use(run, storage, options.code, options.preprocessing)
    model = model.with_code(read_modules(options.code), run, with_loss=False)
    outcomes, suspects, copies, warning = None, None, None, None
    if (given := _own_dataset(model, options) if options.dataset is None else options.dataset) is not None:
        with scored.opened(given, options.split, model, run, options, named=True) as samples:
            if not samples.data.temporary:
                output = replace(output, inputs=[*inputs, samples.data.folder])
            model, audience = samples.model, samples.readers(output.place)
            numbers = model.numbers_for(samples.data.manifest, samples.split, run, samples.shown)
            if model.task.takes_images:
                outcomes, suspects, copies = _looked_at(samples, numbers, options)
                warning = samples.note
    metadata = model.metadata
    if metadata.fingerprint and not metadata.stopped:  # The curves go on past a checkpoint that a run has gone back to.
        model = model.amended(history=open_checkpoint(storage.locate(run)).metadata.history)
    with _drawing:
        content = page(run, model, outcomes, suspects, copies, warning, study_at(storage.locate(run)))
    output.write(PAGE, content.encode(errors="backslashreplace"), audience)
    result = {"out": options.out, "iteration": metadata.iteration, "split": outcomes and outcomes.split}
    return result | {"suspects": suspects.listed if suspects else []}


def _own_dataset(model: AnyModel, options: ReportOptions) -> str | None:
    """Its address, unless it is gone. It may have moved with its run or its study."""
    if found := trained_on(model.metadata, options.locate, f"{options.run.rstrip('/')}/{DATASET}"):
        return str(found.folder)
    try:
        if not (address := model.metadata.dataset):
            raise Error("the run does not say where its data set is.")
        if DataSet.open(options.locate(address)).manifest.fingerprint != model.metadata.fingerprint:
            raise Error(f"{address} is no longer the data set that the run was trained on.")
    except Error as error:
        log.warning("The report will show no samples: %s Name the data with --dataset.", str(error).splitlines()[0])
        return None
    return address


def _looked_at(
    samples: Scored, numbers: Labels, options: ReportOptions
) -> tuple[Outcomes | MaskOutcomes, Suspects | None, Copies | None]:
    model, data, split, suspects = samples.model, samples.data, samples.split, None
    here = model_here(model.for_inference(), options.backend, options.threads)
    names = {name: data.inputs_of(name) for name in data.manifest.class_counts}
    if data.manifest.holds == "tiles":
        with data.on_this_machine() as local:
            return mask_outcomes_on(here, local, names[split], split, numbers, samples.seen), None, None
    with data.on_this_machine() as local, _features(options.locate(options.run), model, data) as features:
        outcomes = outcomes_on(here, local, names[split], split, numbers, samples.seen)
        copies = copies_in(local, names, model.task.inputs)
        if options.check != 0:
            out_of_fold = out_of_fold_in(options.locate(options.run), data)
            most = (options.check or usual_check(here, bool(features))) if _knows_all(model, data) else 0
            suspects = suspects_in(here, local, features, names, numbers, outcomes, most, out_of_fold)
    return outcomes, suspects, copies


def _knows_all(model: AnyModel, data: DataSet) -> bool:
    """Another data set's training split may have classes that the network cannot judge."""
    model = model.for_labels(data.manifest.inputs.classes)
    return set(data.manifest.inputs.classes) <= set(model.metadata.inputs.classes) or bool(data.manifest.inputs.units)


def _features(run: Location, model: TrainingModel, data: DataSet) -> AbstractContextManager[DataSet | None]:
    """Those that the run has stored of this data set, which spare most of the network."""
    stored = stored_features(run, data, model)
    return stored.on_this_machine() if stored else nullcontext()
