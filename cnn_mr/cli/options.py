"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Context, Option
from typer.core import TyperGroup

from cnn_mr.errors import Error

Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
DataSet = Annotated[str, Argument(metavar="DATASET", help="A folder made by `prepare`.")]
Samples = Annotated[str, Argument(metavar="DATASET|SOURCE", help="A data set, or anything that `prepare` reads.")]
Checkpoint = Annotated[
    str, Argument(metavar="MODEL", help="A run, a checkpoint, a Hugging Face name or an .onnx file.")
]
Backend = Annotated[str, Option(metavar="auto|numpy|native|cuda", help="Whose kernels compute.")]
Runner = Annotated[str, Option("--runner", "-r", metavar="R", help="inline, local, hadoop, emr or spark.")]
ConfPath = Annotated[str | None, Option("--conf-path", "-c", metavar="FILE", help="An mrjob configuration.")]
Workers = Annotated[int | None, Option(metavar="N", help="Processes for -r local. Default: one a core.")]
Threads = Annotated[int | None, Option(metavar="N", help="Threads in a task. Default: the free cores.")]
Stages = Annotated[int, Option(metavar="N", help="Pipeline the layers in stages, each with --threads.")]
Environment = Annotated[str | None, Option(metavar="FILE", help="A packed Python environment for the nodes.")]
JobConf = Annotated[list[str] | None, Option("--jobconf", "-D", metavar="KEY=VALUE", help="A Hadoop or Spark setting.")]
ClusterId = Annotated[str | None, Option(metavar="ID", help="An EMR cluster to use, and leave running.")]
SparkMaster = Annotated[str | None, Option(metavar="URL", help="Default: all local cores.")]

Code = Annotated[list[str] | None, Option(metavar="FILE.py", help="Run this module of your own layers or loss.")]
Beam = Annotated[int, Option(metavar="N", help="Read texts by a beam search of N prefixes. 1 is greedy.")]
Shards = Annotated[int | None, Option(metavar="N", help="Default: one for 7,500 small images or 750 large ones.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is in the way of --out, unless it is an input.")]
Test = Annotated[str | None, Option(metavar="SOURCE", help="A second source for the test split.")]
Holdout = Annotated[float | None, Option(metavar="FRACTION", help="The share to make a test split of.")]
Validation = Annotated[
    float | None, Option(metavar="FRACTION", help="The share held out. Default: 0.05, or up to 0.2 of few images.")
]
SkipBad = Annotated[bool, Option("--skip-bad", help="Leave out broken pictures, and list them.")]
Split = Annotated[str | None, Option(metavar="train|validation|test", help="Default: test, if there is one.")]


def _runner_options(
    *,
    runner: Runner = "inline",
    conf_path: ConfPath = None,
    workers: Workers = None,
    threads: Threads = None,
    environment: Environment = None,
    jobconf: JobConf = None,
    cluster_id: ClusterId = None,
    spark_master: SparkMaster = None,
) -> None:
    """Only its signature is used."""


def _reading_options(
    *,
    task: Annotated[
        str | None, Option(metavar="T", help="What the labels are: classification, multi-label or regression.")
    ] = None,
    file_column: Annotated[str | None, Option(metavar="C", help="The column of pictures, by name or number.")] = None,
    label_column: Annotated[
        list[str] | None, Option(metavar="C", help="The column of labels. Repeat it for several.")
    ] = None,
    group_column: Annotated[
        str | None, Option(metavar="C", help="Keep each patient, site or video of this column in one split.")
    ] = None,
    label_pattern: Annotated[
        str | None, Option(metavar="REGEX", help="Find labels in file names, within its brackets.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="E", help="Of text that is not UTF-8, UTF-16 or Windows-1252, such as gbk.")
    ] = None,
    bits: Annotated[int | None, Option(metavar="N", help="How many of their 16 bits pictures use, such as 12.")] = None,
) -> None:
    """Only its signature is used."""


def _with(shared: Callable[..., None], command: Callable[..., None]) -> Callable[..., None]:
    own, added = inspect.signature(command), inspect.signature(shared).parameters

    @functools.wraps(command)
    def call(**options: Any) -> None:
        command(**{name: value for name, value in options.items() if name not in added})

    call.__signature__ = own.replace(parameters=[*own.parameters.values(), *added.values()])  # type: ignore[attr-defined]
    call.__annotations__ = command.__annotations__ | shared.__annotations__
    return call


def with_runner_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the runner's options. It finds their values with `for_runner`."""
    return _with(_runner_options, command)


def with_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives it those that read a source too. It finds all with `for_source`."""
    return _with(_runner_options, _with(_reading_options, command))


def refuse_abbreviations(words: list[str], program: TyperGroup) -> None:
    """mrjob completes what it is given, so --out, on a command that has none, would pass for its --output-dir."""
    ours = {name for command in program.commands.values() for option in command.params for name in option.opts}
    for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
        if flag not in ("--label", "--file") and any(name.startswith(flag) for name in ours):  # Those are mrjob's own.
            raise Error(f"unrecognized option: {flag}.\nThis command's are in --help, and cannot be abbreviated.")


def for_runner(context: Context) -> dict[str, Any]:
    """The keywords for those of the runner's options that a command has, with mrjob's own that follow them."""
    given, program = context.params, context.find_root().command
    assert isinstance(program, TyperGroup)
    refuse_abbreviations(context.args, program)
    flags = [("--jobconf", setting) for setting in given["jobconf"] or ()]
    flags += [("--cluster-id", given["cluster_id"]), ("--spark-master", given["spark_master"])]
    return {
        **{name: given[name] for name in ("runner", "conf_path", "workers", "threads", "environment") if name in given},
        "mrjob_args": [*(f"{flag}={value}" for flag, value in flags if value), *context.args],
    }


def for_source(context: Context) -> Any:
    return for_runner(context) | {name: context.params[name] for name in inspect.signature(_reading_options).parameters}
