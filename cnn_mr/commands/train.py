"""`train`: labelled images and a recipe in, a run out."""

import logging
import math
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
from pydantic_core import to_jsonable_python

from cnn_mr.checkpoints.checkpoint import Checkpoint
from cnn_mr.checkpoints.choice import better_than_last, in_words
from cnn_mr.checkpoints.run import DATASET, Run, files_read
from cnn_mr.checkpoints.seen import with_seen
from cnn_mr.commands import Code, StrPath, each_of, open_model, sources
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.opening import open_to_use
from cnn_mr.commands.prepare import Preparation
from cnn_mr.commands.runner_options import RunnerChoice
from cnn_mr.commands.source_options import SourceOptions, taken_apart
from cnn_mr.commands.sources import Given
from cnn_mr.commands.train_data import data_for, nothing_left_waiting, started_over
from cnn_mr.commands.train_network import with_network
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.pixels import Target, parse_size
from cnn_mr.errors import Error
from cnn_mr.mapreduce.driver import drive
from cnn_mr.mapreduce.footprint import require_room
from cnn_mr.mapreduce.nodes import check_backend_name, check_gpus, choose_backend, profiled
from cnn_mr.mapreduce.runners.runner import PROBES, Runner
from cnn_mr.progress import Meter
from cnn_mr.reports.tensorboard import curves_in
from cnn_mr.runtime.user_code import read_modules
from cnn_mr.storage.outputs import Output
from cnn_mr.tasks.intervals import interval
from cnn_mr.training.overrides import parse_settings
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.recipe import TrainingModel
from cnn_mr.training.request import LEARNING_RATE, GivenRecipe, Request, without_none
from cnn_mr.training.start import first_model, resumed

log = logging.getLogger(__name__)

_RESUME = "Pass --resume to go on with it or --overwrite to replace it, or choose another --out."


@checked
def train(
    dataset: Given,
    out: StrPath,
    *,
    recipe: StrPath | Mapping[str, Any] | None = None,
    method: str | None = None,
    codec: str | None = None,
    truncate: float | None = None,
    iterations: int | None = None,
    target_loss: float | None = None,
    seed: int | None = None,
    stages: int | None = None,
    init: StrPath | None = None,
    freeze: str | None = None,
    size: int | str | tuple[int, int] | None = None,
    shards: int | None = None,
    test: Given | None = None,
    holdout: float | None = None,
    validation: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    precision: str | None = None,
    set: Mapping[str, Any] | Sequence[str] | str = (),
    skip_bad: bool = False,
    code: Code = (),
    keep: int | None = None,
    tensorboard: StrPath | None = None,
    backend: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    progress: Callable[[dict[str, Any]], None] | None = None,
    **options: Unpack[SourceOptions],
) -> dict[str, Any]:
    """Train on a data set, or on anything that `prepare` reads, keeping checkpoints in the folder `out`.

    `recipe` is a built-in name, a YAML file or a dict. Without one or an `init`, the network is chosen by the data.
    `method`, `codec`, `truncate`, `iterations`, `target_loss`, `seed`, the pipeline's `stages`, the input's `size`,
    `lr`, `batch_size` and `precision` override it, and so does `set`, with dotted keys, as a dict or as "KEY=VALUE".
    `init` is a model to fine-tune: a checkpoint, a run, a Hugging Face name or folder, or an ONNX file. `freeze` is a
    layer that does not train, with all that feeds it, or `all` to train only the head. `shards`, `test`, `holdout`,
    `validation`, `skip_bad` and the options that read a source are as for `prepare`. With `overwrite`, a run that is in
    `out` is replaced, unless it is to `resume`. `keep` checkpoints stay besides the latest and the best.
    `code` names the files of custom layers that do not lie beside the recipe. `tensorboard` is a folder for event
    files. `mrjob_args` are mrjob's own command-line options.

    `progress` is called before the first iteration and after each one with the run's status, in
    the same form as the result. With `dry_run`, nothing is written or started, and the result says what would be,
    and how many bytes an iteration would take.
    """
    _check(backend, keep, lr, batch_size)
    (choice, reading), sides = taken_apart(options), parse_size(size)
    preparation = Preparation(
        dataset,
        choice,
        reading,
        Target(sides, bits=reading.bits),
        shards,
        skip_bad,
        Meter("Read"),
        test,
        holdout,
        validation,
        keeps_photographs=True,
    )
    given, files = sources.as_dataset(dataset, choice), each_of(code)
    files += [recipe] if isinstance(recipe, str | os.PathLike) else []
    inputs = [*preparation.inputs, *map(choice.locate, files), *(files_read(choice.locate(init)) if init else ())]
    run = Run(Output(choice.locate(out).absolute(), inputs, overwrite))
    has_begun, has_data = run.has_begun(), (run.folder / DATASET).kind() != "missing"
    if (has_begun and not resume) or (overwrite and has_data and not has_begun):
        run.disregard(_RESUME)
    flags = {LEARNING_RATE: lr, "batch": batch_size, "preprocessing.size": sides and list(sides)}
    request = Request(
        recipe=_given_recipe(recipe),
        keys={
            "method": method,
            "seed": seed,
            "codec": codec,
            "truncate": truncate,
            "freeze": freeze,
            "precision": precision,
        },
        stop={"iterations": iterations, "target_loss": target_loss},
        overrides=without_none(flags) | _settings(set),
        stages=stages,
        init=_to_fine_tune(os.fspath(init), run, choice, code) if init else None,
        code=read_modules(code),
    )
    runner = choice.runner(run.folder)
    with data_for(given, preparation, run, dry_run) as data:
        if not run.iterations:
            request = with_network(request, data.manifest, choice, sides)
        # A bad recipe is reported before the run is written.
        start = _Start(request, data, run, keep, None if run.iterations else first_model(request, data))
        del request
        if dry_run:
            if (model := start.taken()).metadata.stopped:
                return {"runner": choice.name, "would_create": {}}
            runner.stages = model.stages
            would_create, footprint = (
                {"run": str(run.folder), **runner.rehearse(data)},
                require_room(runner, model, run),
            )
            return {"runner": choice.name, "would_create": would_create, "iteration_bytes": footprint._asdict()}

    run.restrict_to(data.folder.readers(run.folder))
    with nothing_left_waiting(run), curves_in(tensorboard) as draw, run.claimed(), runner:
        if run.iterations and not resume:  # Another trainer has been quicker.
            raise Error(f"{out} already holds a run.\n{_RESUME}")
        runner.homes = [run.folder, data.folder]

        def report(model: TrainingModel) -> None:
            draw(model.metadata.history)
            if progress:
                progress(_status(run, model.checkpoint))

        def begun() -> TrainingModel:
            if not (model := start.taken()).metadata.stopped:
                model, hardware = _on_the_nodes(model, runner, start.data, run, backend)
                if run.is_disregarded:
                    start.data = started_over(run, start.data)
                run.store((model := model.amended(dataset=start.data.address)).checkpoint)
                _announce(model, data, runner.alias, hardware)
                report(model)
            return model

        # No variable here keeps the first weights, so the driver holds only two iterations' at a time.
        # `begun` comes before the data set, which it may move.
        model = drive(runner, model=begun(), dataset=start.data, run=run, stored=report)
        if start.had_stopped:
            return _status(run, model.checkpoint)
        draw(model.metadata.history)

    assert model.metadata.stopped
    explanation = model.recipe.stop.explain(model.metadata.stopped)
    log.info("Stopped after iteration %d: %s.", model.metadata.iteration, explanation)
    if better := better_than_last(model.metadata, run.iterations):
        log.warning("Training has made it worse, so %s means its %s. Try a lower --lr.", out, in_words(*better))
    if samples := data.manifest.samples("test"):
        scored = sources.called(dataset) if data is given else f"{os.fspath(out)}/{DATASET}"
        command = shlex.join(["cnn-mr", "evaluate", os.fspath(out), scored])
        log.info("To score it on the %s test samples: %s", f"{samples:,}", command)
    return _status(run, model.checkpoint)


@dataclass
class _Start:
    """What a run starts from. It is taken once, so that neither those weights nor a pretrained model's are kept."""

    request: Request
    data: DataSet
    run: Run
    keep: int | None
    first: TrainingModel | None
    had_stopped: bool = False

    def taken(self) -> TrainingModel:
        request, first, self.request, self.first = self.request, self.first, Request(), None
        model = (
            resumed(self.run, request, self.data) if self.run.iterations else first or first_model(request, self.data)
        )
        self.had_stopped = bool(model.metadata.stopped)
        if request.init and not self.run.iterations:
            log.info("Starting from %s%s.", request.init.origin, ", with a new last layer" * model.metadata.new_head)
        return model.amended(keep=self.keep or model.metadata.keep)


def _on_the_nodes(
    model: TrainingModel, runner: Runner, data: DataSet, run: Run, backend: str
) -> tuple[TrainingModel, str]:
    """Set to the nodes' back end, and what that runs on. It refuses whatever cannot run there."""
    runner.stage(data)
    before = model.metadata.backend
    model, hardware = choose_backend(runner, before if backend == "auto" else backend, model)
    if before not in ("auto", model.metadata.backend):
        log.warning("Changing from the %s back end to %s, which rounds differently.", before, model.metadata.backend)
    require_room(runner, model, run)
    check_gpus(runner, min(model.metadata.shards, PROBES), model)
    return profiled(runner, model), hardware


def _check(backend: str, keep: int | None, lr: float | None, batch_size: int | None) -> None:
    check_backend_name(backend)
    for flag, count in (("--keep", keep), ("--batch-size", batch_size)):
        if count is not None and not 1 <= count < 2**31:
            raise Error(f"{flag} must be 1 or more, not {count}.")
    if lr is not None and not 0 < lr < math.inf:
        raise Error(f"--lr must be a positive number, such as 1e-4, not {lr:g}.")


def _given_recipe(recipe: StrPath | Mapping[str, Any] | None) -> GivenRecipe | None:
    if isinstance(recipe, Mapping):
        return GivenRecipe("the recipe", recipe)
    return None if recipe is None else GivenRecipe.named(os.fspath(recipe))


def _settings(given: Mapping[str, Any] | Sequence[str] | str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {str(key): to_jsonable_python(value, fallback=_as_plain) for key, value in given.items()}
    return parse_settings([given] if isinstance(given, str) else given)


def _as_plain(value: Any) -> Any:
    """The run stores its settings as JSON."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)


def _to_fine_tune(init: str, run: Run, choice: RunnerChoice, code: Code) -> Pretrained | None:
    """A run has its weights, so it resumes without the hub, or the file, that they came from."""
    place, begun = choice.locate(init), run.latest().metadata if run.iterations else None
    if begun and begun.origin and begun.origin.name == str(place) and place.look().kind == "missing":
        return None
    model = open_model(place) if begun else None
    if not (begun and model and model.checkpoint.weights_sha256 == begun.init):  # `init` may mean another by now.
        model = open_to_use(init, choice.storage, code)
    assert model
    return Pretrained(replace(model, checkpoint=with_seen(model.checkpoint, choice.locate)), init)


def _announce(model: TrainingModel, data: DataSet, runner: str, hardware: str) -> None:
    graph, shards, backend = model.graph, model.metadata.shards, model.metadata.backend
    log.info(
        "Training %s: %s weights on %s samples in %s by %s, on the %s runner and the %s back end (%s).",
        model.metadata.network or (origin.name if (origin := model.metadata.origin) else "the run's network"),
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
    better = better_than_last(metadata, run.iterations)
    last = metadata.history[-1].fields() if metadata.history else {}
    validation = {key: last.get(key) for key in ("validation_accuracy", "validation_samples", "validation_figures")}
    return {
        "iteration": metadata.iteration,
        "iterations": metadata.recipe["stop"]["iterations"],
        "stopped": metadata.stopped,
        "loss": last.get("loss"),
        **validation,
        "validation_interval": interval(last.get("validation_accuracy"), last.get("validation_samples")),
        "network": metadata.network,
        "kind": metadata.inputs.kind,
        "temperature": metadata.temperature,
        "backend": metadata.backend,
        "checkpoint": str(run.path(metadata.iteration)),
        "chosen_checkpoint": str(run.path(better[0].iteration if better else metadata.iteration)),
        "best_checkpoint": None if best is None else str(run.path(best)),
        "weights_sha256": checkpoint.weights_sha256,
        "history": [record.fields() for record in metadata.history],
    }
