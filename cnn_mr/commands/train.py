"""`train`: a data set and a recipe in, a run out."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.checkpoints.run import Run, open_checkpoint
from cnn_mr.commands import Code, StrPath, runner_for
from cnn_mr.commands.arguments import checked
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.errors import Error
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.driver import drive
from cnn_mr.mapreduce.nodes import check_backend_name, choose_backend, profiled
from cnn_mr.reports.tensorboard import curves_in
from cnn_mr.training.model import Model
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.start import Request, first_checkpoint, resumed
from cnn_mr.training.user_code import read_modules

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
    code: Code = (),
    keep: int | None = None,
    tensorboard: StrPath | None = None,
    runner: str = "inline",
    conf_path: StrPath | None = None,
    mrjob_args: Sequence[str] = (),
    workers: int | None = None,
    threads: int | None = None,
    environment: StrPath | None = None,
    backend: str = "auto",
    resume: bool = False,
    dry_run: bool = False,
    progress: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Train on `dataset`, keeping checkpoints in the folder `out`.

    `recipe` is a built-in name or a YAML file: by default `lenet5`, or `crnn` or `language` for such data. `method`,
    `truncate`, `iterations`, `target_loss`, `seed` and the pipeline's `stages` override it.
    `init` is a checkpoint to fine-tune. `keep` checkpoints stay besides the latest
    and the best. `code` names the files of custom layers that do not lie beside the recipe. `tensorboard` is a folder
    for event files. `mrjob_args` are mrjob's own command-line options. `progress` is called before the first iteration
    and after each one with the run's status, in the same form as the result. With `dry_run`, nothing is written or
    started, and the result says what would be.
    """
    check_backend_name(backend)
    if keep is not None and not 1 <= keep < 2**31:
        raise Error(f"--keep must be 1 or more, not {keep}.")
    configuration = Configuration(conf_path, mrjob_args)
    data, run = DataSet.open(configuration.storage.locate(dataset)), Run(configuration.storage.locate(out).absolute())
    pretrained = Pretrained(open_checkpoint(configuration.storage.locate(init)), os.fspath(init)) if init else None
    name = None if recipe is None else os.fspath(recipe)
    request = Request(name, method, iterations, target_loss, seed, pretrained, read_modules(code), stages, truncate)
    tasks = runner_for(runner, configuration, workers, threads, environment, run.folder)

    first = cache(lambda: first_checkpoint(request, data))

    def starting_point() -> Checkpoint:
        if not run.iterations:
            return first()
        if not resume:
            raise Error(f"{out} already holds a run.\nPass --resume to go on with it, or choose another --out.")
        return resumed(run, request, data)

    if not run.has_begun():
        first()  # A bad recipe is reported before anything is written.
    if dry_run:
        would_create = {} if starting_point().facts.stopped else {"run": str(run.folder), **tasks.rehearse(data)}
        return {"runner": runner, "would_create": would_create}

    with curves_in(tensorboard) as draw, run.claimed(), tasks:
        checkpoint = starting_point()
        if checkpoint.facts.stopped:
            return _status(run, checkpoint)

        if pretrained and not run.iterations:
            log.info("Starting from %s%s.", init, ", with a new last layer" * pretrained.needs_new_head(checkpoint))
        checkpoint = checkpoint.amended(dataset=data.address, keep=keep or checkpoint.facts.keep)
        tasks.stage(data)
        before = checkpoint.facts.backend
        checkpoint, hardware = choose_backend(tasks, before if backend == "auto" else backend, checkpoint)
        chosen = checkpoint.facts.backend
        if before not in ("auto", chosen):
            log.warning("Changing from the %s back end to %s, which rounds differently.", before, chosen)
        checkpoint = profiled(tasks, checkpoint)
        run.store(checkpoint)
        log.info(
            "Training %s weights on %s samples in %s by %s, on the %s runner and the %s back end (%s).",
            f"{Model(checkpoint).network.size:,}",
            f"{data.manifest.samples('train'):,}",
            f"{checkpoint.facts.shards} shard{'s' * (checkpoint.facts.shards > 1)}",
            checkpoint.facts.recipe["method"],
            runner,
            chosen,
            hardware,
        )
        _describe_pipeline(Model(checkpoint))

        def report(checkpoint: Checkpoint) -> None:
            draw(checkpoint.facts.history)
            if progress:
                progress(_status(run, checkpoint))

        report(checkpoint)
        checkpoint = drive(tasks, data, run, checkpoint, report)
        draw(checkpoint.facts.history)

    assert checkpoint.facts.stopped
    explanation = Model(checkpoint).recipe.stop.explain(checkpoint.facts.stopped)
    log.info("Stopped after iteration %d: %s.", checkpoint.facts.iteration, explanation)
    return _status(run, checkpoint)


def _describe_pipeline(model: Model) -> None:
    if (pipeline := model.recipe.pipeline).stages == 1:
        return
    log.info("The pipeline has %d stages, and is cut before %s.", pipeline.stages, ", ".join(pipeline.cuts))
    if model.recipe.takes_local_steps:
        parts = "whole" if pipeline.micro_batches == 1 else f"as {pipeline.micro_batches} micro-batches"
        log.info("It is %s, and takes each batch %s.", pipeline.mode, parts)
        if caution := pipeline.caution():
            log.warning("%s", caution)
    if model.facts.backend == "native" and not model.fills_its_stages():
        log.warning("A batch of this network is too little work for stages. It trains faster without them.")


def _status(run: Run, checkpoint: Checkpoint) -> dict[str, Any]:
    facts, best = checkpoint.facts, checkpoint.best_iteration()
    return {
        "iteration": facts.iteration,
        "iterations": facts.recipe["stop"]["iterations"],
        "stopped": facts.stopped,
        "loss": facts.history[-1].loss if facts.history else None,
        "validation_accuracy": facts.history[-1].validation_accuracy if facts.history else None,
        "backend": facts.backend,
        "checkpoint": str(run.path(facts.iteration)),
        "best_checkpoint": None if best is None else str(run.path(best)),
        "weights_sha256": checkpoint.weights_sha256,
        "history": [record.model_dump(mode="json") for record in facts.history],
    }
