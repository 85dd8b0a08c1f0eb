"""`report`: a run on one page."""

import logging
from typing import Any

from cnn_mr.commands import Code, StrPath, open_to_use, output_file
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.load import model_here
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import choose_split
from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.reports.outcomes import outcomes_on
from cnn_mr.runtime.user_code import read_modules

log = logging.getLogger(__name__)


@checked
def report(
    run: StrPath,
    out: StrPath,
    *,
    dataset: StrPath | None = None,
    split: str | None = None,
    code: Code = (),
    backend: str = "auto",
    conf_path: StrPath | None = None,
) -> dict[str, Any]:
    """Write one self-contained HTML file about a checkpoint, or a run's latest. The run may still be training.

    Mistakes and feature maps come from `split` of `dataset`: by default the run's own test split, or failing that its
    validation or training split. If the run's data set is gone, the page does without them.
    """
    with uninterrupted():  # matplotlib takes longer to import than most commands to run.
        from cnn_mr.reports.page import page

    storage = Configuration(conf_path).storage
    write, model = output_file(storage.locate(out), ".html", ".htm"), open_to_use(storage.locate(run))
    model = model.with_code(read_modules(code), run, with_loss=False)
    metadata, outcomes = model.metadata, None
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
        split = choose_split(data.manifest.class_counts, split, address)
        numbers = model.numbers_for(data.manifest, split, run, address)
        if model.task.takes_images:
            outcomes = outcomes_on(model_here(model.for_inference(), backend), data, split, numbers)
    write(page(str(run), model, outcomes).encode(errors="backslashreplace"))
    return {"out": str(out), "iteration": metadata.iteration, "split": outcomes and outcomes.split}
