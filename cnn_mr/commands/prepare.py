"""`prepare`: users' files in, a data set out."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from cnn_mr.commands import command, sources
from cnn_mr.commands.inspect import describe_dataset
from cnn_mr.commands.options import (
    DataOptions,
)
from cnn_mr.commands.options import Source as SourceOption
from cnn_mr.commands.sources import Given, called
from cnn_mr.datasets import corpus, photographs, splits
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.destination import Destination
from cnn_mr.datasets.findings import findings
from cnn_mr.datasets.manifest import SPLITS, Holding, Inputs, Manifest, Splitting
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.readers.tables import is_prose
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import Rows, Source, first_of, kind_of
from cnn_mr.datasets.spool import Decoding, MixedSizes, Spool
from cnn_mr.datasets.writer import Contents, contents_of, write_dataset
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.listing import RemoteLister
from cnn_mr.mapreduce.preparation import Preparer
from cnn_mr.mapreduce.runners import PendingClaim, Runner
from cnn_mr.options import (
    Address,
    Argument,
    Callback,
    Flag,
    Integer,
    Keyword,
    Whole,
)
from cnn_mr.progress import Progress
from cnn_mr.storage import Location
from cnn_mr.storage.outputs import Output
from cnn_mr.tasks import task_class

log = logging.getLogger(__name__)


class PrepareOptions(DataOptions):
    source: Annotated[
        SourceOption,
        Argument(
            "Class folders, a zip or tar, a list, Parquet, .npz, HDF5, IDX or CIFAR, a text or a data set.", "SOURCE"
        ),
    ]
    out: Annotated[Address, Flag("The folder to make.", "DATASET")]
    channels: Annotated[
        Integer | None, Flag("1 for grey or 3 for colour. Default: 3 if any picture has colour.", "N")
    ] = None
    window: Annotated[
        Integer | None, Field(ge=2, le=corpus.MAX_WINDOW), Flag("Characters in a sample of a text. Default: 200.", "N")
    ] = None
    seed: Annotated[Whole, Flag("Decides the splits and the shuffle.", "S")] = 0
    progress: Annotated[Callback, Keyword("Is told how many pictures have been decoded, and out of how many.")] = None


@command
def prepare(options: PrepareOptions) -> dict[str, Any]:
    """Cut labelled images, or a text, into shuffled shards.

    In Python a source may also be a pair (images, labels) of arrays, or a Spark DataFrame. Without a size, pictures
    that are large or of mixed sizes are stored as photographs, which keep their own. The result is what `inspect`
    would give, with the copies and other findings under `found`.
    """
    if options.channels not in (None, 1, 3):
        raise Error(f"--channels must be 1 (grey) or 3 (colour), not {options.channels}.")
    preparation = Preparation(options.source, options, options.progress, options.channels, options.window, options.seed)
    dataset, found = preparation.into(Output(options.locate(options.out), preparation.inputs, options.overwrite))
    return describe_dataset(dataset) | ({"found": found} if found else {})


@dataclass(frozen=True)
class Preparation:
    """What `prepare` and `train` do with a source. If the size is only a network's input, it `keeps_photographs`."""

    source: Given
    options: DataOptions
    progress: Progress | None
    channels: int | None = None
    window: int | None = None
    seed: int = 0
    keeps_photographs: bool = False

    @property
    def inputs(self) -> list[Location]:
        return [self.options.locate(given) for given in (self.source, self.options.test) if isinstance(given, str)]

    @property
    def target(self) -> Target:
        return Target(self.options.size, self.channels, bits=self.options.bits)

    def changed(self, **options: Any) -> "Preparation":
        return replace(self, options=self.options.changed(**options))

    def into(self, output: Output) -> tuple[DataSet, dict[str, Any] | None]:
        """The data set, and what was found in its images."""
        runner, destination = self.options.open_runner(output.place, PendingClaim()), Destination(output)
        if not self.keeps_photographs:
            destination.require_same_options(self.options.shards, self.target, self.seed)
        with runner, Workspace(RemoteLister(runner)) as workspace:
            given, second = sources.fetched([self.source, self.options.test], self.options, runner, workspace)
            if isinstance(given, Path) and is_prose(given, workspace, self.options.reading):
                contents, rows, splitting = self._of_text(given, second, workspace)
                with self._writing(None, runner, destination, workspace) as preparer:
                    return write_dataset(
                        contents, rows, self.options.shards, splitting, preparer.write, destination
                    ), None
            if self.window is not None:
                raise Error(f"--window is for a plain text in a .txt file, which {called(self.source)} is not.")
            samples = self._samples(given, second, workspace)
            splitting, task = self._splitting(samples), task_class(kind := kind_of(samples))
            destination.require_same_samples(samples, splitting, self.options.skip_bad)
            with self._writing(samples, runner, destination, workspace) as preparer:
                spool = self._spooled(samples, preparer)
                rows = splits.assign(spool, task.strata(spool, called(self.source)), splitting)
                if self.options.holdout and "test" not in rows:
                    units = "groups" if spool.has_groups else "different images"
                    raise Error(
                        f"{called(self.source)} has too few {units} to hold out {self.options.holdout:g} of them."
                    )
                contents = task.stored(contents_of(spool, self._inputs(spool, kind)), rows["train"])
                contents = contents._replace(
                    photographic=contents.inputs.is_large and self._were_large(samples, preparer)
                )
                dataset = write_dataset(contents, rows, self.options.shards, splitting, preparer.write, destination)
            return dataset, findings(spool, dataset.manifest, rows, workspace.shown)

    @contextmanager
    def _writing(
        self, samples: Source | None, runner: Runner, destination: Destination, workspace: Workspace
    ) -> Iterator[Preparer]:
        pictures = (picture for split in (samples or {}).values() if isinstance(split, list) for picture in split)
        destination.restrict_to(workspace.readers((picture.file for picture in pictures), destination.folder))
        with destination.claimed() as staging:
            assert runner.settings.claim
            runner.settings.claim.set_result(staging)
            with sources.preparer_for(runner, self.options, workspace, self.progress, samples) as preparer:
                yield preparer

    def _inputs(self, spool: Spool, kind: str) -> Inputs:
        """A data set that is cut again keeps its `bits`."""
        inputs, held = spool.inputs(kind), sources.as_dataset(self.source, self.options) if spool.is_prepared else None
        return inputs.changed(bits=held.manifest.inputs.bits) if held else inputs

    def _were_large(self, samples: Source, preparer: Preparer) -> bool:
        """Before they were brought to a large size."""
        if first_of(training := samples["train"]).prepared and (held := sources.as_dataset(self.source, self.options)):
            return held.manifest.photographic
        if not self.target.size:
            return True
        if isinstance(training, list):
            return photographs.are_large(preparer.surveyed_sides([picture.file for picture in training]))
        return photographs.are_large([training.shape[1:]])

    def would_change(self, held: Manifest) -> bool:
        """Whether it asks for other splits or shards than a data set has."""
        splitting = held.splitting or Splitting(seed=0, holdout=None, validation=None)
        same_splits = self.options.holdout in (None, 0, splitting.holdout) and self.options.validation in (
            None,
            splitting.validation,
        )
        return not (same_splits and self.options.test is None and self.options.shards in (None, len(held.shards)))

    def of_a_dataset(self, held: Manifest) -> "Preparation":
        """To cut that one again. Its images stay as they are, and a new test split is brought to their size."""
        size = held.inputs.shape[1:] if self.options.test is not None and held.holds == "pixels" else None
        has_holdout = held.splitting and held.splitting.holdout == self.options.holdout
        return self.changed(size=size, holdout=None if has_holdout else self.options.holdout)

    def without_jobs(self) -> "Preparation":
        return replace(self, options=self.options.inline())

    def _of_text(self, path: Path, test: object, workspace: Workspace) -> tuple[Contents, dict[str, Rows], Splitting]:
        for flag in (flag for flag in self.options.reading.flags() if flag != "--encoding"):
            raise Error(
                f"{self.source} is a text, and has no use for {flag}. If it is a list, its pictures are missing."
            )
        if self.target != Target():
            raise Error(f"{self.source} is a text, and has no use for --size or --channels.")
        validation = splits.DEFAULT_VALIDATION if self.options.validation is None else self.options.validation
        splitting = Splitting(seed=self.seed, holdout=self.options.holdout or None, validation=validation)
        if test is not None and (
            splitting.holdout or not (isinstance(test, Path) and is_prose(test, workspace, self.options.reading))
        ):
            raise Error(f"{path} is a text, so its test split comes from either --holdout or a second .txt file.")
        window = corpus.DEFAULT_WINDOW if self.window is None else self.window
        files = {"train": path, "test": test}.items()
        texts = {
            split: corpus.read(own, self.options.reading.encoding) for split, own in files if isinstance(own, Path)
        }
        return *corpus.cut(path, texts, window, splitting.holdout, validation), splitting

    def _samples(self, given: Any, second: Any, workspace: Workspace) -> Source:
        samples = sources.read(given, "source", workspace, self.options.reading)
        if "train" not in samples:
            raise Error(f"{self.source} has no training samples, only a {next(iter(samples))} split.")
        if self.options.test is not None:
            other = sources.read(second, "test", workspace, self.options.reading.beside(samples["train"], "test"))
            if "test" in samples:
                log.warning("Leaving out the source's own test split, since --test is given.")
            samples["test"] = other.get("test") or other.get("train") or other["validation"]
        if self.options.holdout and "test" in samples:
            raise Error("there is a test split already.\nLeave out --holdout.")
        return samples

    def _splitting(self, samples: Source) -> Splitting:
        validation: float | Literal["auto"] | None = self.options.validation
        if validation is None and "validation" not in samples and not first_of(samples["train"]).prepared:
            validation = "auto"
        elif validation is not None and "validation" in samples:
            log.warning("Joining the source's own validation split to training, since --validation is given.")
        return Splitting(seed=self.seed, holdout=self.options.holdout or None, validation=validation, by="content")

    def _spooled(self, samples: Source, preparer: Preparer) -> Spool:
        task, pictures = (
            task_class(kind_of(samples)),
            [own for split in SPLITS if isinstance(own := samples.get(split), list)],
        )

        def spooled(holds: Holding) -> Spool:
            return Spool(samples, Decoding(self.target, holds, self.options.skip_bad), preparer, task)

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
