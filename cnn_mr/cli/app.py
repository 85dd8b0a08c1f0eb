"""The commands and their options."""

import shlex
import sys
from collections.abc import Callable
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
    Holdout,
    JobConf,
    Json,
    Overwrite,
    Runner,
    Samples,
    Shards,
    SkipBad,
    SparkMaster,
    Split,
    Stages,
    Test,
    Validation,
    for_runner,
    for_source,
    with_runner_options,
    with_source_options,
)
from cnn_mr.cli.progress import training_progress
from cnn_mr.cli.rows import Form, printed_rows
from cnn_mr.cli.tables import checkpoints, counted, datasets, jobs, scores
from cnn_mr.cli.terminal import reporting, show
from cnn_mr.commands.compress import SHARE
from cnn_mr.commands.evaluate import sparse_evaluation
from cnn_mr.commands.generate import LENGTH
from cnn_mr.commands.predict import Request, is_a_table
from cnn_mr.commands.source_options import taken_apart
from cnn_mr.errors import Error
from cnn_mr.models.predictions import Wanted
from cnn_mr.progress import Meter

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
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train LeNet-5 on a built-in sample, evaluate it and write a report."""
    with reporting("Interrupted. Run the same command to go on.") as bars:
        result = cnn_mr.demo(out, overwrite=overwrite, progress=training_progress(bars))
    show(result, as_json, scores.demo)


@runs_jobs
@with_source_options
def prepare(
    context: Context,
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="Class folders, a zip or tar, a list, Parquet, .npz, HDF5, IDX or CIFAR, a text or a data set.",
        ),
    ],
    out: Annotated[str, Option(metavar="DATASET", help="The folder to make.")],
    size: Annotated[str | None, Option(metavar="N|HEIGHTxWIDTH", help="Stretch every image to this size.")] = None,
    channels: Annotated[int | None, Option(metavar="1|3", help="Default: 3 if any picture has colour.")] = None,
    window: Annotated[int | None, Option(metavar="N", help="Characters in a sample of a text. Default: 200.")] = None,
    shards: Shards = None,
    test: Test = None,
    holdout: Holdout = None,
    validation: Validation = None,
    skip_bad: SkipBad = False,
    seed: Annotated[int, Option(metavar="S", help="Decides the splits and the shuffle.")] = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Cut labelled images, or a text, into shuffled shards."""
    with reporting():
        result = cnn_mr.prepare(
            source,
            out,
            overwrite=overwrite,
            shards=shards,
            test=test,
            holdout=holdout,
            validation=validation,
            size=size,
            channels=channels,
            window=window,
            skip_bad=skip_bad,
            seed=seed,
            progress=Meter("Read"),
            **for_source(context),
        )
    show(result, as_json, datasets.prepared)


@runs_jobs
@with_source_options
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
    test: Test = None,
    holdout: Holdout = None,
    validation: Validation = None,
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
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a network, with one MapReduce job for each iteration."""
    again = shlex.join(["cnn-mr", *sys.argv[1:], *([] if resume else ["--resume"])])
    with reporting(f"Interrupted. Every finished iteration is stored. Resume with:\n  {again}") as bars:
        result = cnn_mr.train(
            dataset,
            out,
            overwrite=overwrite,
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
            test=test,
            holdout=holdout,
            validation=validation,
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
            progress=training_progress(bars),
            **for_source(context),
        )
    show(result, as_json, jobs.rehearsal if dry_run else jobs.training)


@runs_jobs
@with_source_options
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
    """Measure how well a checkpoint does."""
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
            **for_source(context),
        )
    show(result, as_json, scores.evaluation)


@runs_jobs
@with_source_options
def predict(
    context: Context,
    checkpoint: Checkpoint,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Pictures, folders, archives, tables or data sets.")
    ],
    out: Annotated[
        str | None,
        Option(metavar="FILE|FOLDER", help="A .csv or .parquet table to write, or a folder for a CSV from each task."),
    ] = None,
    top: Annotated[int, Option("--top", "--top-k", metavar="K", help="How many classes to give for each.")] = 1,
    beam: Beam = 1,
    embeddings: Annotated[
        bool, Option("--embeddings", help="Add the vector that the network's head is given.")
    ] = False,
    split: Split = None,
    stages: Stages = 1,
    code: Code = None,
    skip_bad: SkipBad = False,
    backend: Backend = "auto",
    as_csv: Annotated[bool, Option("--csv", help="Print the result as CSV.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Give each image's class, tags, quantities or text."""
    if as_csv and as_json:
        raise typer.BadParameter("choose one of --csv and --json.")
    # The list of inputs takes every word that is left, so mrjob's options are found in it.
    first = next((number for number, word in enumerate(inputs) if word.startswith("--")), len(inputs))
    inputs, context.args = inputs[:first], inputs[first:]
    form: Form = "csv" if as_csv else "json" if as_json else None if out else "text"
    # A bar would cut through the rows on their terminal.
    prints_rows = form and sys.stdout.isatty()
    with printed_rows(form, go_on=bool(out)) as sink, reporting():
        (choice, reading), wanted = taken_apart(for_source(context)), Wanted(top, beam, embeddings)
        request = Request(checkpoint, inputs, choice, reading, wanted, split, skip_bad, stages, code or (), backend)
        output = request.output_for(out, overwrite)
        if (folder := None if is_a_table(out) else output) and as_csv:
            raise Error(f"--csv prints the rows, but with --out {out} the tasks write them.\nChoose one of the two.")
        progress = Meter("Predicted") if folder or not prints_rows else None
        result = request.into_folder(folder, progress) if folder else request.stream(sink, output, progress)
    if folder:
        show(result, as_json, scores.parts)
    elif not form:
        show(result, False, lambda count: iter([f"Wrote {counted(count, 'prediction')} to {out}."]))


@app.command()
def explain(
    checkpoint: Checkpoint,
    images: Annotated[list[str], Argument(metavar="IMAGE...", help="Pictures, or folders, archives or lists of them.")],
    out: Annotated[str, Option(metavar="FOLDER", help="Where to write the heat maps.")],
    label: Annotated[str | None, Option(metavar="NAME", help="The class to explain. Default: the answer.")] = None,
    code: Code = None,
    backend: Backend = "auto",
    conf_path: ConfPath = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Draw heat maps of what has led to each picture's answer."""
    with reporting():
        result = cnn_mr.explain(
            checkpoint,
            images,
            out,
            overwrite=overwrite,
            label=label,
            code=code or (),
            backend=backend,
            conf_path=conf_path,
        )
    show(result, as_json, scores.explanations)


@app.command()
def generate(
    checkpoint: Checkpoint,
    prompt: Annotated[str, Option(metavar="TEXT", help="The text to go on from.")] = "",
    length: Annotated[int, Option(metavar="N", help="Characters to add.")] = LENGTH,
    temperature: Annotated[float, Option(metavar="X", help="Lower is more cautious, and 0 takes the likeliest.")] = 1.0,
    seed: Annotated[int, Option(metavar="S", help="Another gives another text.")] = 0,
    code: Code = None,
    backend: Backend = "auto",
    conf_path: ConfPath = None,
    as_json: Json = False,
) -> None:
    """Sample text from a language model."""
    with reporting():
        result = cnn_mr.generate(
            checkpoint,
            prompt=prompt,
            length=length,
            temperature=temperature,
            seed=seed,
            code=code or (),
            backend=backend,
            conf_path=conf_path,
        )
    show(result, as_json, lambda own: iter([own["text"]]))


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
    check: Annotated[
        int | None,
        Option(metavar="N", help="Training samples to check for wrong labels. Default: a few minutes' worth."),
    ] = None,
    code: Code = None,
    backend: Backend = "auto",
    conf_path: ConfPath = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write one HTML file with the curves, the mistakes, doubtful labels and the filters."""
    with reporting():
        result = cnn_mr.report(
            run,
            out,
            overwrite=overwrite,
            dataset=dataset,
            split=split,
            check=check,
            code=code or (),
            backend=backend,
            conf_path=conf_path,
        )
    show(result, as_json, checkpoints.reported)


@app.command()
def export(
    checkpoint: Checkpoint,
    out: Annotated[str, Option(metavar="FILE.onnx", help="The model to write.")],
    conf_path: ConfPath = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a checkpoint as an ONNX model."""
    with reporting():
        result = cnn_mr.export(checkpoint, out, overwrite=overwrite, conf_path=conf_path)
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
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Rebuild dense and recurrent weights as low-rank factors, which are faster."""
    with reporting() as bars:
        result = cnn_mr.compress(
            checkpoint,
            dataset,
            out,
            overwrite=overwrite,
            share=share,
            iterations=iterations,
            split=split,
            code=code or (),
            backend=backend,
            progress=training_progress(bars),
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
    """Send one tiny job, and report each node's Python, back end and GPU. A GPU's kernels are checked."""
    with reporting():
        result = cnn_mr.doctor(**for_runner(context))
    show(result, as_json, jobs.nodes)
