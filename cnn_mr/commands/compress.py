"""`compress`: a smaller and faster network from a trained one."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from cnn_mr.checkpoints.run import Run, open_checkpoint
from cnn_mr.commands import Code, StrPath
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.evaluate import sparse_evaluation
from cnn_mr.commands.load import model_here
from cnn_mr.commands.train import train
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.source import choose_split
from cnn_mr.errors import Error
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.training import low_rank
from cnn_mr.training.model import in_stages, with_code
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.start import Request, first_checkpoint
from cnn_mr.training.user_code import read_modules

SHARE = 0.4
_FIGURES = ("accuracy", "loss", "character_error_rate", "bits_per_character")


@checked
def compress(
    checkpoint: StrPath,
    dataset: StrPath,
    out: StrPath,
    *,
    share: float = SHARE,
    iterations: int = 0,
    split: str | None = None,
    code: Code = (),
    runner: str = "inline",
    conf_path: StrPath | None = None,
    mrjob_args: Sequence[str] = (),
    workers: int | None = None,
    threads: int | None = None,
    environment: StrPath | None = None,
    backend: str = "auto",
    progress: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Write to the run `out` a network whose large dense and recurrent matrices take `share` of their size.

    It is fine-tuned on `dataset` for `iterations`. The result has the size, the speed on this machine and the scores on
    `split`: `before`, `after`, and if asked for, `fine_tuned`.
    """
    if not 0 < share < 1:
        raise Error(f"--share must be a fraction between 0 and 1, such as {SHARE}, not {share:g}.")
    if iterations < 0:
        raise Error(f"--iterations must not be negative, but is {iterations}.")
    storage = Configuration(conf_path, mrjob_args).storage
    data, run = DataSet.open(storage.locate(dataset)), Run(storage.locate(out).absolute())
    split = choose_split(data.manifest.class_counts, split, dataset)
    original = in_stages(with_code(open_checkpoint(storage.locate(checkpoint)), read_modules(code), checkpoint), 1)
    original.facts.inputs.require_shape_of(data.manifest.inputs, checkpoint, dataset)
    if original.facts.inputs.classes != data.manifest.inputs.classes:
        raise Error(f"{dataset} has other classes than {checkpoint}.\nGive the data set that it was trained on.")
    _require_unused(run)

    smaller, rebuilt = low_rank.factored(original, share)
    if not rebuilt:
        raise Error(f"{checkpoint} has no whole dense or recurrent matrix that is large enough for --share {share:g}.")
    init = Pretrained(smaller, os.fspath(checkpoint))
    first = first_checkpoint(Request(None, None, iterations or None, None, None, init, original.code), data)
    models = [model_here(it, backend if runner in ("inline", "local") else "auto") for it in (original, smaller)]
    seconds = low_rank.seconds_a_sample(models, {it.entry for it in rebuilt})
    options: dict[str, Any] = {"code": code, "runner": runner, "conf_path": conf_path, "mrjob_args": mrjob_args}
    options |= {"workers": workers, "threads": threads, "environment": environment, "backend": backend}

    def figures(place: StrPath, which: int) -> dict[str, Any]:
        scores = sparse_evaluation(place, dataset, split=split, **options)
        return {
            "parameters": models[which].network.size,
            "rebuilt_microseconds": 1e6 * seconds[which][0],
            "microseconds": 1e6 * seconds[which][1],
            **{name: scores[name] for name in _FIGURES if name in scores},
        }

    result = {"before": figures(checkpoint, 0), "after": None, "fine_tuned": None}
    with run.claimed():
        _require_unused(run)
        run.store(low_rank.for_fine_tuning(first).amended(dataset=data.address))
    result["after"] = figures(out, 1)
    if iterations:
        iterations = train(dataset, out, resume=True, progress=progress, **options)["iteration"]
        result["fine_tuned"] = figures(out, 1)
    return {
        "checkpoint": str(run.path(iterations)),
        "split": split,
        "backend": models[0].facts.backend,
        "layers": [{"name": it.name, "rank": it.rank, "weights": list(it.weights)} for it in rebuilt],
        "speed_up": seconds[0][0] / seconds[1][0],
        **result,
    }


def _require_unused(run: Run) -> None:
    if run.has_begun():
        raise Error(f"{run.folder} already holds a run.\nChoose another --out, or go on with `train --resume`.")
