"""`prepare`: users' files in, a data set out."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from cnn_mr.commands import StrPath
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.inspect import describe_dataset
from cnn_mr.commands.runner_options import RunnerChoice, RunnerOptions
from cnn_mr.datasets import corpus, readers, splits
from cnn_mr.datasets.destination import Destination
from cnn_mr.datasets.findings import findings
from cnn_mr.datasets.manifest import Splitting
from cnn_mr.datasets.pixels import Decoded, Target, as_array, decode_all, parse_size
from cnn_mr.datasets.readers.arrays import as_samples
from cnn_mr.datasets.readers.tables import is_prose
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import Samples, Source, kind_of
from cnn_mr.datasets.spool import Rows, Spool
from cnn_mr.datasets.writer import Contents, contents_of, write_dataset
from cnn_mr.errors import Error
from cnn_mr.mapreduce import per_image
from cnn_mr.mapreduce.cores import usable_cores
from cnn_mr.tasks import task_class

log = logging.getLogger(__name__)

# A path or an address, or arrays of images and labels.
Given = StrPath | tuple[ArrayLike, ArrayLike]


@checked
def prepare(
    source: Given,
    out: StrPath,
    *,
    shards: int | None = None,
    test: Given | None = None,
    holdout: float | None = None,
    validation: float | None = None,
    size: int | str | tuple[int, int] | None = None,
    channels: int | None = None,
    window: int | None = None,
    skip_bad: bool = False,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[RunnerOptions],
) -> dict[str, Any]:
    """Cut `source`, files or a pair (images, labels) of arrays, into shuffled shards in the folder `out`.

    The test split comes from the source, from the second source `test`, or from holding out the fraction `holdout`.
    `validation` is the fraction of the remaining samples to hold out: by default 0.05, unless the source has that
    split or is a data set. `size` is a number or (height, width). `progress` is told how many pictures have been
    decoded, and out of how many. Returns what `inspect` would, and under `found` the copies and other findings.

    A plain text is cut into samples of `window` characters, 200 by default, for a language model.
    """
    _check(shards, seed, channels, holdout=holdout, validation=validation)
    target, choice = Target(parse_size(size), channels), RunnerChoice(**options)
    place = choice.locate(out)
    runner, destination = choice.runner(place), Destination(place)
    destination.require_same_options(shards, target, seed)
    with Workspace() as workspace:
        given, second = (_fetched(named, choice, workspace) for named in (source, test))
        if isinstance(given, Path) and is_prose(given):
            if size or channels:
                raise Error(f"{source} is a text, and has no use for --size or --channels.")
            validation = splits.DEFAULT_VALIDATION if validation is None else validation
            splitting = Splitting(seed=seed, holdout=holdout or None, validation=validation)
            contents, rows = _windows(given, second, window, splitting)
            with destination.claimed() as staging:
                return describe_dataset(write_dataset(contents, rows, shards, splitting, staging, destination))
        if window is not None:
            raise Error(f"--window is for a plain text in a .txt file, which {_called(source, 'source')} is not.")
        samples = _read(given, "source", workspace)
        if "train" not in samples:
            raise Error(f"{source} has no training samples, only a {next(iter(samples))} split.")
        if test is not None:
            other = _read(second, "test", workspace)
            if "test" in samples:
                log.warning("Leaving out the source's own test split, since --test is given.")
            samples["test"] = other.get("test") or other.get("train") or other["validation"]
        if holdout and "test" in samples:
            raise Error("there is a test split already.\nLeave out --holdout.")
        is_dataset = isinstance(samples["train"], Samples) and samples["train"].prepared
        if validation is None and "validation" not in samples and not is_dataset:
            validation = splits.DEFAULT_VALIDATION
        elif validation is not None and "validation" in samples:
            log.warning("Joining the source's own validation split to training, since --validation is given.")
        splitting = Splitting(seed=seed, holdout=holdout or None, validation=validation)
        destination.require_same_samples(samples, splitting, skip_bad)
        total, done = sum(len(split) for split in samples.values() if isinstance(split, list)), 0

        def decoder(paths: Sequence[Path], target: Target) -> Iterator[Decoded]:
            nonlocal done
            here = choice.name == "inline"  # Where a job would only copy the images about.
            for image in (
                decode_all(paths, target, runner.settings.threads or usable_cores())
                if here
                else per_image.decoded(runner, paths, target)
            ):
                done += 1
                if progress:
                    progress(done, total)
                yield image

        task = task_class(kind := kind_of(samples))
        with destination.claimed() as staging, tempfile.TemporaryFile(dir=staging) as file:
            with runner:
                spool = Spool(file, samples, target, decoder, task, skip_bad)
            rows = splits.assign(spool, task.strata(spool, _called(source, "source")), splitting)
            if holdout and "test" not in rows:
                raise Error(
                    f"{_called(source, 'source')} has too few different images to hold out {holdout:g} of them."
                )
            contents = task.stored(contents_of(spool, kind, rows["train"]))
            dataset = write_dataset(contents, rows, shards, splitting, staging, destination)
        return describe_dataset(dataset) | {"found": findings(spool, rows, workspace.shown)}


def _check(shards: int | None, seed: int, channels: int | None, **fractions: float | None) -> None:
    if shards is not None and not 1 <= shards <= splits.MAX_SHARDS:
        raise Error(f"--shards must be from 1 to {splits.MAX_SHARDS:,}, not {shards}.")
    for name, fraction in fractions.items():
        if fraction is not None and not 0 <= fraction < 1:
            raise Error(f"--{name} must be a fraction from 0 up to 1, such as 0.1, not {fraction:g}.")
    if seed < 0:
        raise Error(f"--seed must not be negative, but is {seed}.")
    if channels not in (None, 1, 3):
        raise Error(f"--channels must be 1 (grey) or 3 (colour), not {channels}.")


def _called(given: Given, role: str) -> str:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else f"the {role} array"


def _fetched(given: Given | None, choice: RunnerChoice, workspace: Workspace) -> Any:
    return workspace.fetch(choice.locate(given)) if isinstance(given, str | os.PathLike) else given


def _windows(path: Path, test: object, window: int | None, splitting: Splitting) -> tuple[Contents, dict[str, Rows]]:
    window = corpus.DEFAULT_WINDOW if window is None else window
    if not 2 <= window <= corpus.MAX_WINDOW:
        raise Error(f"--window must be from 2 to {corpus.MAX_WINDOW:,}, not {window}.")
    texts = {"train": corpus.read(path)}
    if test is not None:
        if splitting.holdout or not (isinstance(test, Path) and is_prose(test)):
            raise Error(f"{path} is a text, so its test split comes from either --holdout or a second .txt file.")
        texts["test"] = corpus.read(test)
    return corpus.cut(path, texts, window, splitting.holdout, splitting.validation)


def _read(given: Path | tuple[ArrayLike, ArrayLike], role: str, workspace: Workspace) -> Source:
    if isinstance(given, Path):
        source = readers.read(given, workspace)
    elif isinstance(given, tuple | list) and len(given) == 2:
        try:
            images, labels = as_array(given[0]), np.asarray(given[1])
            if labels.dtype.kind == "U":  # A missing label must not turn into the word "nan".
                labels = np.asarray(given[1], object)
        except ValueError as error:
            raise Error(f"{_called(given, role)} has images of different shapes.") from error
        source = {"train": as_samples(images, labels, _called(given, role))}
    else:
        raise Error(f"the {role} should be a path, or a pair (images, labels) of arrays.")
    for samples in source.values():
        if not (samples.classes if isinstance(samples, Samples) else samples[0].label):
            origin = samples.origin if isinstance(samples, Samples) else given
            raise Error(f"{origin} has images but no labels.\nName the labels `label` in a table, or `y` among arrays.")
    return source
