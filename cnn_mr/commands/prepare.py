"""`prepare`: users' files in, a data set out."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Unpack

from cnn_mr.commands import StrPath, sources
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.inspect import describe_dataset
from cnn_mr.commands.runner_options import RunnerChoice
from cnn_mr.commands.source_options import SourceOptions, taken_apart
from cnn_mr.commands.sources import Given, called
from cnn_mr.datasets import corpus, photographs, splits
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.destination import Destination
from cnn_mr.datasets.findings import findings
from cnn_mr.datasets.manifest import SPLITS, Holding, Inputs, Manifest, Splitting
from cnn_mr.datasets.pixels import Target, parse_size
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables import is_prose
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import Rows, Source, first_of, kind_of
from cnn_mr.datasets.spool import Decoding, MixedSizes, Spool
from cnn_mr.datasets.writer import Contents, contents_of, write_dataset
from cnn_mr.errors import Error
from cnn_mr.mapreduce.pictures import Scout
from cnn_mr.mapreduce.preparation import Preparer
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.progress import Progress
from cnn_mr.storage import Location
from cnn_mr.storage.outputs import Output
from cnn_mr.tasks import task_class

log = logging.getLogger(__name__)


@checked
def prepare(
    source: Given,
    out: StrPath,
    *,
    overwrite: bool = False,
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
    **options: Unpack[SourceOptions],
) -> dict[str, Any]:
    """Cut `source`, files, a Spark DataFrame or a pair (images, labels) of arrays, into shuffled shards in `out`.

    The test split comes from the source, from the second source `test`, or from holding out the fraction `holdout`.
    `validation` is the fraction of the remaining samples to hold out: by default 0.05 to 0.2, unless the source has
    that split or is a data set. `size` is a number or (height, width). `progress` is told how many pictures have been
    decoded, and out of how many. Returns what `inspect` would, and under `found` the copies and other findings.

    Without a `size`, pictures that are large or of mixed sizes are stored as photographs, which keep their own. A plain
    text is cut into samples of `window` characters, 200 by default, for a language model.
    """
    choice, reading = taken_apart(options)
    target = Target(parse_size(size), channels, bits=reading.bits)
    preparation = Preparation(
        source, choice, reading, target, shards, skip_bad, progress, test, holdout, validation, window, seed
    )
    dataset, found = preparation.into(Output(choice.locate(out), preparation.inputs, overwrite))
    return describe_dataset(dataset) | ({"found": found} if found else {})


@dataclass(frozen=True)
class Preparation:
    """The arguments of `prepare`. If the `target`'s size is only a network's input, it `keeps_photographs`."""

    source: Given
    choice: RunnerChoice
    reading: Reading
    target: Target
    shards: int | None
    skip_bad: bool
    progress: Progress | None
    test: Given | None = None
    holdout: float | None = None
    validation: float | None = None
    window: int | None = None
    seed: int = 0
    keeps_photographs: bool = False

    @property
    def inputs(self) -> list[Location]:
        return [self.choice.locate(given) for given in (self.source, self.test) if isinstance(given, str | os.PathLike)]

    def into(self, output: Output) -> tuple[DataSet, dict[str, Any] | None]:
        """The data set, and what was found in its images."""
        _check(self.shards, self.seed, self.target.channels, holdout=self.holdout, validation=self.validation)
        runner, destination = self.choice.runner(output.place), Destination(output)
        if not self.keeps_photographs:
            destination.require_same_options(self.shards, self.target, self.seed)
        runner.homes, runner.holds_claim = [output.place], False
        with runner, Workspace(Scout(runner)) as workspace:
            given, second = sources.fetched([self.source, self.test], self.choice, runner, workspace)
            if isinstance(given, Path) and is_prose(given, workspace, self.reading):
                contents, rows, splitting = self._of_text(given, second, workspace)
                with self._writing(None, runner, destination, workspace) as preparer:
                    return write_dataset(contents, rows, self.shards, splitting, preparer.write, destination), None
            if self.window is not None:
                raise Error(f"--window is for a plain text in a .txt file, which {called(self.source)} is not.")
            samples = self._samples(given, second, workspace)
            splitting, task = destination.as_held(self._splitting(samples)), task_class(kind := kind_of(samples))
            destination.require_same_samples(samples, splitting, self.skip_bad)
            with self._writing(samples, runner, destination, workspace) as preparer:
                spool = self._spooled(samples, preparer)
                rows = splits.assign(spool, task.strata(spool, called(self.source)), splitting)
                if self.holdout and "test" not in rows:
                    units = "groups" if spool.has_groups else "different images"
                    raise Error(f"{called(self.source)} has too few {units} to hold out {self.holdout:g} of them.")
                contents = task.stored(contents_of(spool, self._inputs(spool, kind)), rows["train"])
                contents = contents._replace(
                    photographic=contents.inputs.is_large and self._were_large(samples, preparer)
                )
                dataset = write_dataset(contents, rows, self.shards, splitting, preparer.write, destination)
            return dataset, findings(spool, dataset.manifest, rows, workspace.shown)

    @contextmanager
    def _writing(
        self, samples: Source | None, runner: Runner, destination: Destination, workspace: Workspace
    ) -> Iterator[Preparer]:
        pictures = (picture for split in (samples or {}).values() if isinstance(split, list) for picture in split)
        destination.restrict_to(workspace.readers((picture.file for picture in pictures), destination.folder))
        with destination.claimed() as runner.staging:
            runner.holds_claim = True
            with sources.preparer_for(runner, self.choice, workspace, self.progress, samples) as preparer:
                yield preparer

    def _inputs(self, spool: Spool, kind: str) -> Inputs:
        """A data set that is cut again keeps its `bits`."""
        inputs, held = spool.inputs(kind), sources.as_dataset(self.source, self.choice) if spool.is_prepared else None
        return inputs.changed(bits=held.manifest.inputs.bits) if held else inputs

    def _were_large(self, samples: Source, preparer: Preparer) -> bool:
        """Before they were brought to a large size."""
        if first_of(training := samples["train"]).prepared and (held := sources.as_dataset(self.source, self.choice)):
            return held.manifest.is_photographic
        if not self.target.size:
            return True
        if isinstance(training, list):
            return photographs.are_large(preparer.surveyed_sides([picture.file for picture in training]))
        return photographs.are_large([training.shape[1:]])

    def would_change(self, held: Manifest) -> bool:
        """Whether it asks for other splits or shards than a data set has."""
        splitting = held.splitting or Splitting(seed=0, holdout=None, validation=None)
        same_splits = self.holdout in (None, 0, splitting.holdout) and self.validation in (None, splitting.validation)
        return not (same_splits and self.test is None and self.shards in (None, len(held.shards)))

    def of_a_dataset(self, held: Manifest) -> "Preparation":
        """To cut that one again. Its images stay as they are, and a new test split is brought to their size."""
        size = held.inputs.shape[1:] if self.test is not None and held.holds == "pixels" else None
        has_holdout = held.splitting and held.splitting.holdout == self.holdout
        return replace(self, target=Target(size), holdout=None if has_holdout else self.holdout)

    def without_jobs(self) -> "Preparation":
        return replace(self, choice=self.choice.inline())

    def _of_text(self, path: Path, test: object, workspace: Workspace) -> tuple[Contents, dict[str, Rows], Splitting]:
        for flag in (flag for flag in self.reading.flags() if flag != "--encoding"):
            raise Error(
                f"{self.source} is a text, and has no use for {flag}. If it is a list, its pictures are missing."
            )
        if self.target != Target():
            raise Error(f"{self.source} is a text, and has no use for --size or --channels.")
        validation = splits.DEFAULT_VALIDATION if self.validation is None else self.validation
        splitting = Splitting(seed=self.seed, holdout=self.holdout or None, validation=validation)
        if test is not None and (
            splitting.holdout or not (isinstance(test, Path) and is_prose(test, workspace, self.reading))
        ):
            raise Error(f"{path} is a text, so its test split comes from either --holdout or a second .txt file.")
        window = corpus.DEFAULT_WINDOW if self.window is None else self.window
        if not 2 <= window <= corpus.MAX_WINDOW:
            raise Error(f"--window must be from 2 to {corpus.MAX_WINDOW:,}, not {window}.")
        files = {"train": path, "test": test}.items()
        texts = {split: corpus.read(own, self.reading.encoding) for split, own in files if isinstance(own, Path)}
        return *corpus.cut(path, texts, window, splitting.holdout, validation), splitting

    def _samples(self, given: Any, second: Any, workspace: Workspace) -> Source:
        samples = sources.read(given, "source", workspace, self.reading)
        if "train" not in samples:
            raise Error(f"{self.source} has no training samples, only a {next(iter(samples))} split.")
        if self.test is not None:
            other = sources.read(second, "test", workspace, self.reading.beside(samples["train"], "test"))
            if "test" in samples:
                log.warning("Leaving out the source's own test split, since --test is given.")
            samples["test"] = other.get("test") or other.get("train") or other["validation"]
        if self.holdout and "test" in samples:
            raise Error("there is a test split already.\nLeave out --holdout.")
        return samples

    def _splitting(self, samples: Source) -> Splitting:
        validation: float | Literal["auto"] | None = self.validation
        if validation is None and "validation" not in samples and not first_of(samples["train"]).prepared:
            validation = "auto"
        elif validation is not None and "validation" in samples:
            log.warning("Joining the source's own validation split to training, since --validation is given.")
        return Splitting(seed=self.seed, holdout=self.holdout or None, validation=validation, by="content")

    def _spooled(self, samples: Source, preparer: Preparer) -> Spool:
        task, pictures = (
            task_class(kind_of(samples)),
            [own for split in SPLITS if isinstance(own := samples.get(split), list)],
        )

        def spooled(holds: Holding) -> Spool:
            return Spool(samples, Decoding(self.target, holds, self.skip_bad), preparer, task)

        if (
            not task.takes_photographs
            or len(pictures) < len(samples)
            or (self.target.size and not self.keeps_photographs)
        ):
            return spooled("pixels")
        # Only the training pictures decide, so that a test split changes no model.
        sides = preparer.surveyed_sides([picture.file for picture in pictures[0]])
        if photographs.are_large(sides) or (not self.target.size and (len(set(sides)) > 1 or pictures[0][0].prepared)):
            return spooled("photographs")
        try:
            return spooled("pixels")
        except MixedSizes:  # The survey did not meet the odd ones.
            return spooled("photographs")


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
