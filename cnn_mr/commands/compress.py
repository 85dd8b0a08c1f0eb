"""`compress`: a smaller and faster network from a trained one."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from cnn_mr.checkpoints.run import CHECKPOINTS, Run, files_read
from cnn_mr.checkpoints.seen import with_seen
from cnn_mr.commands import command
from cnn_mr.commands.evaluate import evaluate
from cnn_mr.commands.opening import model_here, open_to_use
from cnn_mr.commands.options import (
    ComputingOptions,
    Model,
    Overwrite,
    RunnerOptions,
    Split,
)
from cnn_mr.commands.train import train
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import choose_split
from cnn_mr.errors import Error
from cnn_mr.models import low_rank
from cnn_mr.options import (
    Address,
    Argument,
    Callback,
    Flag,
    Keyword,
    Number,
    Whole,
)
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage.outputs import Output
from cnn_mr.tasks import task_for
from cnn_mr.training.defaults import for_compressed
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.request import Request
from cnn_mr.training.start import first_model


class CompressOptions(ComputingOptions, RunnerOptions):
    checkpoint: Model
    dataset: Annotated[Address, Argument("A folder made by `prepare`.", "DATASET")]
    out: Annotated[Address, Flag("The folder for the smaller network.", "RUN")]
    share: Annotated[Number, Field(gt=0, lt=1), Flag("How much of each large matrix's size to keep.", "FRACTION")] = 0.4
    iterations: Annotated[Whole, Flag("Fine-tune for this many.", "N")] = 0
    split: Split = None
    overwrite: Overwrite = False
    progress: Annotated[Callback, Keyword("As for `train`.")] = None


@command
def compress(options: CompressOptions) -> dict[str, Any]:
    """Rebuild dense and recurrent weights as low-rank factors, which are faster.

    The result has the size, the speed on this machine and the scores, `before`, `after` and perhaps `fine_tuned`.
    """
    checkpoint, dataset, out = options.checkpoint, options.dataset, options.out
    shared = options.keywords(ComputingOptions, RunnerOptions)
    data = DataSet.open(options.locate(dataset))
    run = Run(
        Output(
            options.locate(out).absolute(), [data.folder, *files_read(options.locate(checkpoint))], options.overwrite
        )
    )
    run.restrict_to(data.folder.readers(run.folder))
    split = choose_split(data.manifest.class_counts, options.split, dataset)
    original = (
        open_to_use(checkpoint, options.storage, options.code)
        .with_code(read_modules(options.code), checkpoint)
        .for_inference()
    )
    original = replace(original, checkpoint=with_seen(original.checkpoint, options.locate, data))
    original.task.check_inputs(task_for(data.manifest.inputs), checkpoint, dataset)
    original = original.for_labels(data.manifest.inputs.classes)
    if original.metadata.inputs.classes != data.manifest.inputs.classes:
        raise Error(f"{dataset} has other classes than {checkpoint}.\nGive the data set that it was trained on.")
    _require_unused(run)

    smaller, rebuilt = low_rank.factored(original, options.share)
    if not rebuilt:
        raise Error(
            f"{checkpoint} has no whole dense or recurrent matrix that is large enough for --share {options.share:g}."
        )
    overrides = {"stop.iterations": options.iterations} if options.iterations else {}
    first = first_model(
        Request(overrides=overrides, init=Pretrained(smaller, checkpoint), code=original.checkpoint.code), data
    )
    first = first.with_settings(local_sgd=for_compressed(first.recipe.local_sgd))
    here = options.backend if options.runner in ("inline", "local") else "auto"
    models = [model_here(model, here, threads=1) for model in (original, smaller)]
    seconds = low_rank.seconds_a_sample(models, {layer.entry for layer in rebuilt})

    def figures(place: str, which: int) -> dict[str, Any]:
        scores = evaluate(place, dataset, split=split, sparse=True, **shared)
        names = "accuracy", "accuracy_interval", "samples", "loss", *(metric.key for metric in original.task.metrics)
        return {
            "parameters": models[which].graph.size,
            "rebuilt_microseconds": 1e6 * seconds[which][0],
            "microseconds": 1e6 * seconds[which][1],
            **{name: scores[name] for name in names},
        }

    result = {"before": figures(checkpoint, 0), "after": None, "fine_tuned": None}
    with run.claimed():
        _require_unused(run)
        run.clear()
        run.store(first.checkpoint.amended(dataset=data.address))
    last = str(run.path(0))
    result["after"] = figures(out, 1)
    if options.iterations:
        status = train(dataset, out, resume=True, progress=options.progress, **shared)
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
