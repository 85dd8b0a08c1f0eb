"""What each command shows while it works, and how it prints its result."""

import logging
import shlex
import sys
from collections.abc import Callable, Mapping
from typing import Any

from cnn_mr.cli.progress import Bars, training_progress
from cnn_mr.cli.rows import RowPrinter
from cnn_mr.cli.tables import Parts, checkpoints, comparison, datasets, jobs, scores, studies
from cnn_mr.cli.terminal import reporting, show
from cnn_mr.progress import Meter

log = logging.getLogger(__name__)

# Runs the public function on the command line's options, and on any keywords that it is given.
Call = Callable[..., Any]
# It also gets those options, and which of the `PRINTING` flags was given.
View = Callable[[Call, Mapping[str, Any], str | None], None]

PRINTING = {"json": "Print the result as one JSON document.", "csv": "Print the result as CSV."}


def _view(
    render: Callable[[Any], Parts], progress: Callable[[Bars], object] | None = None, interrupted: str = "Interrupted."
) -> View:
    def view(call: Call, _: Mapping[str, Any], form: str | None) -> None:
        with reporting(interrupted) as bars:
            result = call(progress=progress(bars)) if progress else call()
        show(result, form == "json", render)

    return view


def _how_to_resume(options: Mapping[str, Any]) -> str:
    again = shlex.join(["cnn-mr", *sys.argv[1:], *([] if options["resume"] else ["--resume"])])
    return f"Interrupted. Every finished iteration is stored. Resume with:\n  {again}"


def _train(call: Call, options: Mapping[str, Any], form: str | None) -> None:
    render = jobs.rehearsal if options["dry_run"] else jobs.training
    _view(render, training_progress, _how_to_resume(options))(call, options, form)


def _tune(call: Call, options: Mapping[str, Any], form: str | None) -> None:
    with reporting(_how_to_resume(options), repeats=False) as bars:
        result = call(progress=studies.tuning_progress(bars))
    show(result, form == "json", studies.study)


def _evaluate(call: Call, _: Mapping[str, Any], form: str | None) -> None:
    with reporting():
        result = call(sparse=True)
    show(scores.with_confusion(result), form == "json", scores.evaluation)


def _predict(call: Call, options: Mapping[str, Any], form: str | None) -> None:
    form = form or (None if "out" in options else "text")
    # A bar would cut through the rows on their terminal.
    progress = None if form and sys.stdout.isatty() else Meter("Predicted")
    with RowPrinter(form, go_on="out" in options) as printer:
        with reporting():
            result = call(each=printer.add, csv=printer if form == "csv" else None, progress=progress)
            if printer.has_areas:
                log.info("These are the classes' areas. For the masks themselves, pass --out FOLDER.")
        if not printer.rows or not form:
            show(result, form == "json", scores.predicted)


VIEWS: dict[str, View] = {
    "demo": _view(scores.demo, training_progress, "Interrupted. Run the same command to go on."),
    "prepare": _view(datasets.prepared, lambda _: Meter("Read")),
    "train": _train,
    "tune": _tune,
    "evaluate": _evaluate,
    "compare": _view(comparison.comparison),
    "predict": _predict,
    "explain": _view(scores.explanations),
    "generate": _view(lambda result: iter([result["text"]])),
    "inspect": _view(lambda result: (datasets.dataset if "splits" in result else checkpoints.inspection)(result)),
    "diff": _view(checkpoints.differences),
    "report": _view(checkpoints.reported),
    "export": _view(checkpoints.written),
    "compress": _view(checkpoints.compression, training_progress),
    "doctor": _view(jobs.nodes),
}
