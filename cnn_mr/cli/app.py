"""The commands and their options."""

import shlex
import sys
from collections.abc import Callable
from contextlib import nullcontext
from importlib import metadata
from typing import Annotated

import typer
from typer import Argument, Context, Option

import cnn_mr
from cnn_mr.cli.options import (
    Backend,
    Beam,
    Checkpoint,
    ClusterId,
    Code,
    ConfPath,
    DataSet,
    Environment,
    JobConf,
    Json,
    Runner,
    Samples,
    Shards,
    SkipBad,
    SparkMaster,
    Split,
    Stages,
    for_runner,
    with_runner_options,
)
from cnn_mr.cli.progress import decoding_progress, training_progress
from cnn_mr.cli.rows import Form, printed_rows
from cnn_mr.cli.tables import checkpoints, counted, datasets, jobs, scores
from cnn_mr.cli.terminal import reporting, show
from cnn_mr.commands.compress import SHARE
from cnn_mr.commands.evaluate import sparse_evaluation
from cnn_mr.commands.predict import Request
from cnn_mr.commands.runner_options import RunnerChoice
from cnn_mr.errors import Error

RECIPES = "lenet5, mlp, plates, vgg-small, resnet, crnn, language. The default suits the data"

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def runs_jobs(command: Callable[..., None]) -> Callable[..., None]:
    settings = {"allow_extra_args": True, "ignore_unknown_options": True}
    return app.command(context_settings=settings, epilog="mrjob's other options may follow these.")(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"cnn-mr {metadata.version('cnn-mr')}")
        raise typer.Exit


@app.callback()
def program(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train convolutional networks as MapReduce jobs."""


@app.command()
def demo(
    out: Annotated[str, Option(metavar="DIR", help="The folder for the data set and the run.")] = "cnn-mr-demo",
    as_json: Json = False,
) -> None:
    """Train LeNet-5 on a built-in sample, evaluate it and write a report."""
    with reporting("Interrupted. Run the same command to go on.") as stderr, training_progress(stderr) as progress:
        result = cnn_mr.demo(out, progress=progress)
    show(result, as_json, scores.demo)


@runs_jobs
@with_runner_options
def prepare(
    context: Context,
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="Class folders, a zip or tar, a CSV, .npz, HDF5, IDX or CIFAR files, a .txt text, or a data set.",
        ),
    ],
    out: Annotated[str, Option(metavar="DATASET", help="The folder to make.")],
    size: Annotated[str | None, Option(metavar="N|HEIGHTxWIDTH", help="Stretch every image to this size.")] = None,
    channels: Annotated[int | None, Option(metavar="1|3", help="Default: 3 if any picture has colour.")] = None,
    window: Annotated[int | None, Option(metavar="N", help="Characters in a sample of a text. Default: 200.")] = None,
    shards: Shards = None,
    test: Annotated[str | None, Option(metavar="SOURCE", help="A second source for the test split.")] = None,
    holdout: Annotated[float | None, Option(metavar="FRACTION", help="The share to make a test split of.")] = None,
    validation: Annotated[float | None, Option(metavar="FRACTION", help="The share held out. Default: 0.05.")] = None,
    skip_bad: SkipBad = False,
    seed: Annotated[int, Option(metavar="S", help="Decides the splits and the shuffle.")] = 0,
    as_json: Json = False,
) -> None:
    """Cut labelled images, or a text, into shuffled shards."""
    with reporting() as stderr, decoding_progress(stderr) as progress:
        result = cnn_mr.prepare(
            source,
            out,
            shards=shards,
            test=test,
            holdout=holdout,
            validation=validation,
            size=size,
            channels=channels,
            window=window,
            skip_bad=skip_bad,
            seed=seed,
            progress=progress,
            **for_runner(context),
        )
    show(result, as_json, datasets.prepared)


@runs_jobs
@with_runner_options
def train(
    context: Context,
    dataset: Samples,
    out: Annotated[str, Option(metavar="RUN", help="The folder for the checkpoints.")],
    recipe: Annotated[str | None, Option(metavar="NAME|FILE", help=f"A YAML file, or: {RECIPES}.")] = None,
    method: Annotated[str | None, Option(metavar="M", help="local-sgd (the default), ring or full-batch.")] = None,
    codec: Annotated[
        str | None, Option(metavar="C", help="How updates travel: float32 (the default), bfloat16 or int8.")
    ] = None,
    precision: Annotated[
        str | None, Option(metavar="P", help="What convolutions multiply: float32 (the default) or bfloat16.")
    ] = None,
    truncate: Annotated[
        float | None, Option(metavar="FRACTION", help="Send only this share of an update, and carry the rest on.")
    ] = None,
    iterations: Annotated[int | None, Option(metavar="N", help="The most to run. Default: the recipe's.")] = None,
    target_loss: Annotated[float | None, Option(metavar="X", help="Stop at this training loss.")] = None,
    seed: Annotated[int | None, Option(metavar="S", help="Decides every random draw. Default: 0.")] = None,
    stages: Annotated[
        int | None, Option(metavar="N", help="Pipeline the layers in stages, each with --threads. Default: 1.")
    ] = None,
    init: Annotated[
        str | None,
        Option(metavar="MODEL", help="Fine-tune a run, a name such as timm/resnet18.a1_in1k, or an .onnx file."),
    ] = None,
    freeze: Annotated[
        str | None, Option(metavar="all|LAYER", help="Train only the head, or leave a layer and all that feeds it.")
    ] = None,
    size: Annotated[str | None, Option(metavar="N|HEIGHTxWIDTH", help="The network's input.")] = None,
    shards: Shards = None,
    lr: Annotated[float | None, Option(metavar="X", help="The learning rate.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Samples in a step.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any key of the recipe, as in local_sgd.epochs=2.")
    ] = None,
    skip_bad: SkipBad = False,
    code: Code = None,
    keep: Annotated[
        int | None, Option(metavar="N", help="Checkpoints besides the latest and best. Default: 1.")
    ] = None,
    tensorboard: Annotated[str | None, Option(metavar="DIR", help="Also write TensorBoard's event files.")] = None,
    backend: Backend = "auto",
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out, if there is one.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what it would create and take, and touch nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Train a network, with one MapReduce job for each iteration."""
    again = shlex.join(["cnn-mr", *sys.argv[1:], *([] if resume else ["--resume"])])
    with (
        reporting(f"Interrupted. Every finished iteration is stored. Resume with:\n  {again}") as stderr,
        training_progress(stderr) as progress,
    ):
        result = cnn_mr.train(
            dataset,
            out,
            recipe=recipe,
            method=method,
            codec=codec,
            precision=precision,
            truncate=truncate,
            iterations=iterations,
            target_loss=target_loss,
            seed=seed,
            stages=stages,
            init=init,
            freeze=freeze,
            size=size,
            shards=shards,
            lr=lr,
            batch_size=batch_size,
            set=settings or (),
            skip_bad=skip_bad,
            code=code or (),
            keep=keep,
            tensorboard=tensorboard,
            backend=backend,
            resume=resume,
            dry_run=dry_run,
            progress=progress,
            **for_runner(context),
        )
    show(result, as_json, jobs.rehearsal if dry_run else jobs.training)


@runs_jobs
@with_runner_options
def evaluate(
    context: Context,
    checkpoint: Checkpoint,
    dataset: Samples,
    split: Annotated[str, Option(metavar="train|validation|test", help="The samples to score.")] = "test",
    beam: Beam = 1,
    stages: Stages = 1,
    skip_bad: SkipBad = False,
    code: Code = None,
    backend: Backend = "auto",
    as_json: Json = False,
) -> None:
    """Measure a checkpoint's accuracy."""
    with reporting():
        result = sparse_evaluation(
            checkpoint,
            dataset,
            split=split,
            beam=beam,
            stages=stages,
            skip_bad=skip_bad,
            code=code or (),
            backend=backend,
            **for_runner(context),
        )
    show(result, as_json, scores.evaluation)


@runs_jobs
@with_runner_options
def predict(
    context: Context,
    checkpoint: Checkpoint,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Pictures, folders, archives, tables or data sets.")
    ],
    out: Annotated[
        str | None, Option(metavar="FILE.csv|FOLDER", help="A table to write, or a folder for one from each task.")
    ] = None,
    top: Annotated[int, Option("--top", "--top-k", metavar="K", help="How many classes to give for each.")] = 1,
    beam: Beam = 1,
    split: Split = None,
    stages: Stages = 1,
    code: Code = None,
    skip_bad: SkipBad = False,
    backend: Backend = "auto",
    as_csv: Annotated[bool, Option("--csv", help="Print the result as CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Say which class each image is, or what text it shows."""
    if as_csv and as_json:
        raise typer.BadParameter("choose one of --csv and --json.")
    # The list of inputs takes every word that is left, so mrjob's options are found in it.
    first = next((number for number, word in enumerate(inputs) if word.startswith("--")), len(inputs))
    inputs, context.args = inputs[:first], inputs[first:]
    form: Form = "csv" if as_csv else "json" if as_json else None if out else "text"
    with printed_rows(form, go_on=bool(out)) as emit, reporting() as stderr:
        choice = RunnerChoice(**for_runner(context))
        request = Request(checkpoint, inputs, choice, top, beam, split, skip_bad, stages, code or (), backend)
        if (folder := request.folder_for(out)) and as_csv:
            raise Error(f"--csv prints the rows, but with --out {out} the tasks write them.\nChoose one of the two.")
        # A bar would cut through the rows on their terminal.
        with decoding_progress(stderr) if folder or not (form and sys.stdout.isatty()) else nullcontext() as progress:
            result = request.into_folder(folder, progress) if folder else request.stream(emit, out, progress)
    if folder:
        show(result, as_json, scores.parts)
    elif not form:
        show(result, False, lambda count: iter([f"Wrote {counted(count, 'prediction')} to {out}."]))


@app.command()
def inspect(
    path: Annotated[str, Argument(metavar="CHECKPOINT|DATASET", help="A checkpoint, a run or a data set.")],
    conf_path: ConfPath = None,
    as_json: Json = False,
) -> None:
    """Show a checkpoint's layers and history, or a data set's classes."""
    with reporting():
        result = cnn_mr.inspect(path, conf_path=conf_path)
    show(result, as_json, datasets.dataset if "splits" in result else checkpoints.inspection)


@app.command()
def diff(first: Checkpoint, second: Checkpoint, conf_path: ConfPath = None, as_json: Json = False) -> None:
    """Compare two checkpoints, layer by layer."""
    with reporting():
        result = cnn_mr.diff(first, second, conf_path=conf_path)
    show(result, as_json, checkpoints.differences)


@app.command()
def report(
    run: Annotated[str, Argument(metavar="RUN", help="A run, finished or not, or a checkpoint.")],
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    dataset: Annotated[str | None, Option("--dataset", metavar="DATASET", help="Default: the run's own.")] = None,
    split: Split = None,
    code: Code = None,
    backend: Backend = "auto",
    conf_path: ConfPath = None,
    as_json: Json = False,
) -> None:
    """Write one HTML file with the curves, the mistakes and the filters."""
    with reporting():
        result = cnn_mr.report(
            run, out, dataset=dataset, split=split, code=code or (), backend=backend, conf_path=conf_path
        )
    show(result, as_json, checkpoints.written)


@app.command()
def export(
    checkpoint: Checkpoint,
    out: Annotated[str, Option(metavar="FILE.onnx", help="The model to write.")],
    conf_path: ConfPath = None,
    as_json: Json = False,
) -> None:
    """Write a checkpoint as an ONNX model."""
    with reporting():
        result = cnn_mr.export(checkpoint, out, conf_path=conf_path)
    show(result, as_json, checkpoints.written)


@runs_jobs
@with_runner_options
def compress(
    context: Context,
    checkpoint: Checkpoint,
    dataset: DataSet,
    out: Annotated[str, Option(metavar="RUN", help="The folder for the smaller network.")],
    share: Annotated[float, Option(metavar="FRACTION", help="How much of each large matrix's size to keep.")] = SHARE,
    iterations: Annotated[int, Option(metavar="N", help="Fine-tune for this many.")] = 0,
    split: Split = None,
    code: Code = None,
    backend: Backend = "auto",
    as_json: Json = False,
) -> None:
    """Rebuild dense and recurrent weights as low-rank factors, which are faster."""
    with reporting() as stderr, training_progress(stderr) as progress:
        result = cnn_mr.compress(
            checkpoint,
            dataset,
            out,
            share=share,
            iterations=iterations,
            split=split,
            code=code or (),
            backend=backend,
            progress=progress,
            **for_runner(context),
        )
    show(result, as_json, checkpoints.compression)


@runs_jobs
def doctor(
    context: Context,
    runner: Runner = "inline",
    conf_path: ConfPath = None,
    workers: Annotated[int | None, Option(metavar="N", help="Tasks to send to a cluster. Default: 8.")] = None,
    environment: Environment = None,
    jobconf: JobConf = None,
    cluster_id: ClusterId = None,
    spark_master: SparkMaster = None,
    as_json: Json = False,
) -> None:
    """Send one tiny job, and report each node's Python, back end and GPU."""
    with reporting():
        result = cnn_mr.doctor(**for_runner(context))
    show(result, as_json, jobs.nodes)
