"""The options that several commands share."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, WrapValidator

from cnn_mr.backends import BACKENDS
from cnn_mr.commands.dataframes import DataFrame, PandasFrame
from cnn_mr.datasets.pixels import parse_size
from cnn_mr.datasets.readers.options import ReadingOptions
from cnn_mr.datasets.splits import MAX_SHARDS
from cnn_mr.errors import Error
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.mapreduce.runners import RUNNERS, PendingClaim, Runner, Settings, make_runner
from cnn_mr.mapreduce.runners.runner import MAX_PARALLEL
from cnn_mr.models.importing.conventions import CONVENTIONS
from cnn_mr.options import (
    Address,
    Addresses,
    Argument,
    Count,
    Flag,
    Fraction,
    Keyword,
    Options,
    Switch,
    Text,
    as_address,
    as_list,
)
from cnn_mr.runtime.pipeline.settings import MAX_STAGES
from cnn_mr.storage import Access, Location
from cnn_mr.tasks.decoding import MAX_BEAM
from cnn_mr.tasks.task import Task


def _as_source(value: object) -> object:
    """The readers of arrays say what is wrong with a pair."""
    if isinstance(value, tuple | list) and len(value) == 2:
        return tuple(value)
    if isinstance(value, DataFrame | PandasFrame):
        return value
    return as_address(value, "a path, a pair (images, labels) or (paths, labels), or a DataFrame")


def _as_sources(value: object) -> list[object]:
    """Two things are images and their labels, unless one is a path, or a list has two pairs or DataFrames."""
    if not isinstance(value, tuple | list) or not value:
        return [_as_source(value)]
    has_path = any(isinstance(item, str | PathLike) for item in value)
    are_whole = all(isinstance(item, DataFrame | PandasFrame) or _is_pair(item) for item in value)
    if len(value) == 2 and not (has_path or (isinstance(value, list) and are_whole)):
        return [_as_source(value)]
    sources = list(map(_as_source, value))
    return list({source if isinstance(source, str) else id(source): source for source in sources}.values())


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and not any(map(np.isscalar, value))


def _as_size(value: object) -> tuple[int, int] | None:
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    if not (is_pair or isinstance(value, Real) or (isinstance(value, str) and value.isprintable())):
        raise ValueError("a number, or a pair (height, width)")
    sides = value if isinstance(value, tuple | list) else [value]
    return parse_size("x".join(str(side).removesuffix(".0") for side in sides))


def _has_keys(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)


Source = Annotated[str | tuple[Any, Any] | DataFrame | PandasFrame, PlainValidator(_as_source)]
Sources = Annotated[list[Any], PlainValidator(_as_sources)]
Size = Annotated[tuple[int, int], PlainValidator(_as_size)]
Parallel = Annotated[Count, Field(le=MAX_PARALLEL)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(as_list)]
TextsOrDict = Annotated[Texts, WrapValidator(lambda value, check: value if _has_keys(value) else check(value))]

Model = Annotated[Address, Argument("A run, a study, a checkpoint, a Hugging Face name or an .onnx file.", "MODEL")]
Samples = Annotated[Source, Argument("A data set, or anything that `prepare` reads.", "DATASET|SOURCE")]
Overwrite = Annotated[Switch, Flag("Replace what is in the way of --out, unless it is an input.")]
Split = Annotated[Text | None, Flag("The samples to use. Default: test, if there is one.", "train|validation|test")]
Beam = Annotated[Count, Field(le=MAX_BEAM), Flag("Read texts by a beam search of N prefixes. 1 is greedy.", "N")]
Preprocessing = Annotated[
    TextsOrDict,
    Flag(
        f"What another program's ONNX file expects: {', '.join(CONVENTIONS)}, or a key such as mean=0.5, "
        "deviation=0.25, order=bgr or crop=null. Repeat it for several.",
        "NAME|KEY=VALUE",
    ),
]
Stages = Annotated[Count, Field(le=MAX_STAGES), Flag("Pipeline the layers in stages, each with --threads.", "N")]


class StorageOptions(Options):
    conf_path: Annotated[
        Address | None, Flag("An mrjob configuration. Default: the one in mrjob's usual places.", "FILE", "-c")
    ] = None

    @cached_property
    def configuration(self) -> Configuration:
        return Configuration(self.conf_path)

    @property
    def storage(self) -> Access:
        return self.configuration.storage

    def locate(self, address: str) -> Location:
        return self.storage.locate(address)


class ClusterOptions(StorageOptions):
    """Where a command's jobs run. None of them changes a result."""

    runner: Annotated[Literal[*RUNNERS], Flag(f"Where the tasks run: {', '.join(RUNNERS)}.", "R", "-r")] = "inline"  # type: ignore[valid-type]
    environment: Annotated[Address | None, Flag("A packed Python environment for the nodes.", "FILE")] = None
    jobconf: Annotated[Texts, Flag("A Hadoop or Spark setting. Repeat it for several.", "KEY=VALUE", "-D")] = ()
    cluster_id: Annotated[Text | None, Flag("An EMR cluster to use, and leave running.", "ID")] = None
    spark_master: Annotated[Text | None, Flag("The Spark cluster. Default: all local cores.", "URL")] = None
    mrjob_args: Annotated[tuple[Text, ...], Keyword("mrjob's other options, as on its command line.")] = ()

    @cached_property
    def configuration(self) -> Configuration:
        flags = [("--cluster-id", self.cluster_id), ("--spark-master", self.spark_master)]
        flags += [("--jobconf", setting) for setting in self.jobconf]
        return Configuration(self.conf_path, [*(f"{flag}={value}" for flag, value in flags if value), *self.mrjob_args])

    @property
    def settings(self) -> Settings:
        return Settings(self.configuration, environment=Path(self.environment) if self.environment else None)

    def open_runner(self, out: Location | None = None, claim: PendingClaim | None = None) -> Runner:
        """`out` is the run or data set that the jobs are for, which the caller has claimed, or will `claim`."""
        return make_runner(self.runner, replace(self.settings, out=out, claim=claim))


class RunnerOptions(ClusterOptions):
    workers: Annotated[
        Parallel | None,
        Flag(
            "Processes for -r local, or for Spark on this machine. Default: as many as the cores and memory allow.", "N"
        ),
    ] = None
    threads: Annotated[Parallel | None, Flag("Threads in a task or a stage. Default: the free cores.", "N")] = None

    @property
    def settings(self) -> Settings:
        return replace(super().settings, workers=self.workers, threads=self.threads)

    def inline(self) -> Self:
        """With the same storage."""
        others = type(self).model_fields.keys() - RunnerOptions.model_fields.keys() | {"conf_path"}
        return cast(Self, self.model_construct(**{name: getattr(self, name) for name in others}))


class ComputingOptions(Options):
    code: Annotated[Addresses, Flag("A module of your own layers or loss. Repeat it for several.", "FILE.py")] = ()
    backend: Annotated[Literal["auto", *BACKENDS], Flag(f"Whose kernels compute: {', '.join(BACKENDS)}.", "B")] = "auto"  # type: ignore[valid-type]


class DataOptions(ReadingOptions, RunnerOptions):
    """How a source becomes a data set."""

    size: Annotated[Size | None, Flag("Stretch every image to this size.", "N|HEIGHTxWIDTH")] = None
    shards: Annotated[
        Count | None, Field(le=MAX_SHARDS), Flag("Default: one for 7,500 small images or 750 large ones.", "N")
    ] = None
    test: Annotated[Source | None, Flag("A second source for the test split.", "SOURCE")] = None
    holdout: Annotated[Fraction | None, Flag("The share to make a test split of.", "FRACTION")] = None
    validation: Annotated[
        Fraction | None, Flag("The share to validate on. Default: 0.05, or up to 0.2 of few images.", "FRACTION")
    ] = None
    overwrite: Overwrite = False


def check_beam(beam: int, task: Task, checkpoint: object) -> None:
    if beam > task.max_beam:
        raise Error(f"--beam is for reading texts, but {checkpoint} is for {task.subject}.")
