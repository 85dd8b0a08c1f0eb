"""`compress`: a smaller and faster network from a trained one."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

from cnn_mr.checkpoints.run import CHECKPOINTS, Run, files_read
from cnn_mr.checkpoints.seen import with_seen
from cnn_mr.commands import Code, StrPath
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.evaluate import sparse_evaluation
from cnn_mr.commands.load import model_here
from cnn_mr.commands.opening import open_to_use
from cnn_mr.commands.runner_options import RunnerChoice, RunnerOptions
from cnn_mr.commands.train import train
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import choose_split
from cnn_mr.errors import Error
from cnn_mr.models import low_rank
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage.outputs import Output
from cnn_mr.tasks import task_for
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.request import Request
from cnn_mr.training.start import first_model

SHARE = 0.4


@checked
def compress(
    checkpoint: StrPath,
    dataset: StrPath,
    out: StrPath,
    *,
    overwrite: bool = False,
    share: float = SHARE,
    iterations: int = 0,
    split: str | None = None,
    code: Code = (),
    backend: str = "auto",
    progress: Callable[[dict[str, Any]], None] | None = None,
    **options: Unpack[RunnerOptions],
) -> dict[str, Any]:
    """Write to the run `out` a network whose large dense and recurrent matrices take `share` of their size.

    It is fine-tuned on `dataset` for `iterations`. The result has the size, the speed on this machine and the scores on
    `split`: `before`, `after`, and if asked for, `fine_tuned`.
    """
    if not 0 < share < 1:
        raise Error(f"--share must be a fraction between 0 and 1, such as {SHARE}, not {share:g}.")
    if iterations < 0:
        raise Error(f"--iterations must not be negative, but is {iterations}.")
    choice = RunnerChoice(**options)
    data = DataSet.open(choice.locate(dataset))
    run = Run(Output(choice.locate(out).absolute(), [data.folder, *files_read(choice.locate(checkpoint))], overwrite))
    run.restrict_to(data.folder.readers(run.folder))
    split = choose_split(data.manifest.class_counts, split, dataset)
    original = open_to_use(checkpoint, choice.storage, code).with_code(read_modules(code), checkpoint).for_inference()
    original = replace(original, checkpoint=with_seen(original.checkpoint, choice.locate, data))
    original.task.check_inputs(task_for(data.manifest.inputs), checkpoint, dataset)
    original = original.for_labels(data.manifest.inputs.classes)
    if original.metadata.inputs.classes != data.manifest.inputs.classes:
        raise Error(f"{dataset} has other classes than {checkpoint}.\nGive the data set that it was trained on.")
    _require_unused(run)

    smaller, rebuilt = low_rank.factored(original, share)
    if not rebuilt:
        raise Error(f"{checkpoint} has no whole dense or recurrent matrix that is large enough for --share {share:g}.")
    init = Pretrained(smaller, os.fspath(checkpoint))
    first = first_model(
        Request(stop={"iterations": iterations or None}, init=init, code=original.checkpoint.code), data
    )
    sections = first.recipe.sections().items()
    first = first.with_settings(**{name: section.for_nearly_right_weights() for name, section in sections})
    here = backend if choice.name in ("inline", "local") else "auto"
    models = [model_here(model, here, threads=1) for model in (original, smaller)]
    seconds = low_rank.seconds_a_sample(models, {layer.entry for layer in rebuilt})

    def figures(place: StrPath, which: int) -> dict[str, Any]:
        scores = sparse_evaluation(place, dataset, split=split, code=code, backend=backend, **options)
        return {
            "parameters": models[which].graph.size,
            "rebuilt_microseconds": 1e6 * seconds[which][0],
            "microseconds": 1e6 * seconds[which][1],
            **{
                name: scores[name]
                for name in (
                    "accuracy",
                    "accuracy_interval",
                    "samples",
                    "loss",
                    *(metric.key for metric in original.task.metrics),
                )
            },
        }

    result = {"before": figures(checkpoint, 0), "after": None, "fine_tuned": None}
    with run.claimed():
        _require_unused(run)
        run.clear()
        run.store(first.checkpoint.amended(dataset=data.address))
    last = str(run.path(0))
    result["after"] = figures(out, 1)
    if iterations:
        status = train(dataset, out, resume=True, code=code, backend=backend, progress=progress, **options)
        result["fine_tuned"] = figures(last := status["chosen_checkpoint"], 1)
    return {
        "checkpoint": last,
        "split": split,
        "backend": models[0].metadata.backend,
        "layers": [{"name": name, "rank": rank, "weights": list(weights)} for name, _, rank, weights in rebuilt],
        "network_speed_up": seconds[0][1] / seconds[1][1],
        "speed_up": seconds[0][0] / seconds[1][0],
        **result,
    }


def _require_unused(run: Run) -> None:
    if run.has_begun():
        run.output.require_consent("already holds a run")
        run.output.require_no_input([CHECKPOINTS])
