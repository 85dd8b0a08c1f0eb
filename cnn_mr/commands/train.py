"""`train`: a data set and a recipe in, a run out."""

import logging
import os
from collections.abc import Callable
from functools import cache
from typing import Any, Unpack

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.checkpoints.run import Run
from cnn_mr.commands import Code, StrPath, open_model
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.runner_options import RunnerChoice, RunnerOptions
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.mapreduce.driver import drive
from cnn_mr.mapreduce.nodes import check_backend_name, choose_backend, profiled
from cnn_mr.reports.tensorboard import curves_in
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.start import Request, first_model, resumed

log = logging.getLogger(__name__)


@checked
def train(
    dataset: StrPath,
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    method: str | None = None,
    truncate: float | None = None,
    iterations: int | None = None,
    target_loss: float | None = None,
    seed: int | None = None,
    stages: int | None = None,
    init: StrPath | None = None,
    freeze: str | None = None,
    code: Code = (),
    keep: int | None = None,
    tensorboard: StrPath | None = None,
    backend: str = "auto",
    resume: bool = False,
    dry_run: bool = False,
    progress: Callable[[dict[str, Any]], None] | None = None,
    **options: Unpack[RunnerOptions],
) -> dict[str, Any]:
    """Train on `dataset`, keeping checkpoints in the folder `out`.

    `recipe` is a built-in name or a YAML file: by default `lenet5`, or `crnn` or `language` for such data. `method`,
    `truncate`, `iterations`, `target_loss`, `seed` and the pipeline's `stages` override it.
    `init` is a checkpoint to fine-tune. `freeze` is a layer that does not train, with all that feeds it, or `all` to
    train only the head. `keep` checkpoints stay besides the latest and the best. `code` names the files of custom
    layers that do not lie beside the recipe. `tensorboard` is a folder for event files. `mrjob_args` are mrjob's own
    command-line options. `progress` is called before the first iteration and after each one with the run's status, in
    the same form as the result. With `dry_run`, nothing is written or started, and the result says what would be.
    """
    check_backend_name(backend)
    if keep is not None and not 1 <= keep < 2**31:
        raise Error(f"--keep must be 1 or more, not {keep}.")
    choice = RunnerChoice(**options)
    data, run = DataSet.open(choice.locate(dataset)), Run(choice.locate(out).absolute())
    request = Request(
        recipe=None if recipe is None else os.fspath(recipe),
        keys={"method": method, "seed": seed, "truncate": truncate, "freeze": freeze},
        stop={"iterations": iterations, "target_loss": target_loss},
        stages=stages,
        init=Pretrained(open_model(choice.locate(init)), os.fspath(init)) if init else None,
        code=read_modules(code),
    )
    runner, first = choice.runner(run.folder), cache(lambda: first_model(request, data))

    def starting_point() -> TrainingModel:
        if not run.iterations:
            return first()
        if not resume:
            raise Error(f"{out} already holds a run.\nPass --resume to go on with it, or choose another --out.")
        return resumed(run, request, data)

    if not run.has_begun():
        first()  # A bad recipe is reported before anything is written.
    if dry_run:
        would_create = {} if starting_point().metadata.stopped else {"run": str(run.folder), **runner.rehearse(data)}
        return {"runner": choice.name, "would_create": would_create}

    with curves_in(tensorboard) as draw, run.claimed(), runner:
        model = starting_point()
        if model.metadata.stopped:
            return _status(run, model.checkpoint)

        if request.init and not run.iterations:
            log.info("Starting from %s%s.", init, ", with a new last layer" * request.init.needs_new_head(model))
        model = model.amended(dataset=data.address, keep=keep or model.metadata.keep)
        runner.stage(data)
        before = model.metadata.backend
        model, hardware = choose_backend(runner, before if backend == "auto" else backend, model)
        if before not in ("auto", model.metadata.backend):
            log.warning(
                "Changing from the %s back end to %s, which rounds differently.", before, model.metadata.backend
            )
        model = profiled(runner, model)
        run.store(model.checkpoint)
        _announce(model, data, choice.name, hardware)

        def report(model: TrainingModel) -> None:
            draw(model.metadata.history)
            if progress:
                progress(_status(run, model.checkpoint))

        report(model)
        model = drive(runner, data, run, model, report)
        draw(model.metadata.history)

    assert model.metadata.stopped
    explanation = model.recipe.stop.explain(model.metadata.stopped)
    log.info("Stopped after iteration %d: %s.", model.metadata.iteration, explanation)
    return _status(run, model.checkpoint)


def _announce(model: TrainingModel, data: DataSet, runner: str, hardware: str) -> None:
    graph, shards, backend = model.graph, model.metadata.shards, model.metadata.backend
    log.info(
        "Training %s weights on %s samples in %s by %s, on the %s runner and the %s back end (%s).",
        f"{graph.weights.size:,}" + f" of {graph.size:,}" * (graph.weights.size < graph.size),
        f"{data.manifest.samples('train'):,}",
        f"{shards} shard{'s' * (shards > 1)}",
        model.recipe.method,
        runner,
        backend,
        hardware,
    )
    model.recipe.pipeline.announce(model.plan(), model.recipe.chosen_method.goal, backend)


def _status(run: Run, checkpoint: Checkpoint) -> dict[str, Any]:
    metadata, best = checkpoint.metadata, checkpoint.best_iteration()
    return {
        "iteration": metadata.iteration,
        "iterations": metadata.recipe["stop"]["iterations"],
        "stopped": metadata.stopped,
        "loss": metadata.history[-1].loss if metadata.history else None,
        "validation_accuracy": metadata.history[-1].validation_accuracy if metadata.history else None,
        "backend": metadata.backend,
        "checkpoint": str(run.path(metadata.iteration)),
        "best_checkpoint": None if best is None else str(run.path(best)),
        "weights_sha256": checkpoint.weights_sha256,
        "history": [record.fields() for record in metadata.history],
    }
