"""`prepare`: users' files in, a data set out."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from cnn_mr.commands import command, several, sources
from cnn_mr.commands.inspect import describe_dataset
from cnn_mr.commands.labelling import Labelling, labelling_of
from cnn_mr.commands.options import DataOptions, Sources
from cnn_mr.commands.sources import Given, all_called
from cnn_mr.datasets import corpus, groups, photographs, splits
from cnn_mr.datasets.dataset import NAMES, DataSet
from cnn_mr.datasets.destination import Destination
from cnn_mr.datasets.findings import findings
from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.levels import AS_STORED, Levels, levels_in_words
from cnn_mr.datasets.manifest import Holding, Manifest, Splitting
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.readers.classes import with_labelled_splits
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import Rows
from cnn_mr.datasets.spool import MixedSizes, Spool
from cnn_mr.datasets.spooling import Decoding
from cnn_mr.datasets.writer import Contents, encoded_names
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.listing import RemoteLister
from cnn_mr.mapreduce.jobs.survey import surveyed_sides
from cnn_mr.mapreduce.jobs.writing import write_shards
from cnn_mr.mapreduce.runners import PendingClaim, Runner
from cnn_mr.options import Address, Argument, Callback, Flag, Integer, Keyword, Whole
from cnn_mr.progress import Progress
from cnn_mr.storage import Location
from cnn_mr.storage.outputs import Output
from cnn_mr.tasks import task_class

log = logging.getLogger(__name__)


class PrepareOptions(DataOptions):
    source: Annotated[
        Sources,
        Argument(
            "Class folders, an archive, a list, Parquet, WebDataset, .npz, HDF5, IDX, CIFAR, a text or a data set.",
            "SOURCE...",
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

    In Python a source may also be a pair (images, labels) or (paths, labels), or a pandas or Spark DataFrame.
    Several are a list. Without a size, pictures that are large or of mixed sizes are stored as photographs, which keep
    their own. The result is what `inspect` would give, with the copies and other findings under `found`.
    """
    if options.channels not in (None, 1, 3):
        raise Error(f"--channels must be 1 (grey) or 3 (colour), not {options.channels}.")
    preparation = Preparation(options.source, options, options.progress, options.channels, options.window, options.seed)
    dataset, found = preparation.into(Output(options.locate(options.out), preparation.inputs, options.overwrite))
    return describe_dataset(dataset) | ({"found": found} if found else {})


@dataclass(frozen=True)
class Preparation:
    """What `prepare` and `train` do with sources. If the size is only a network's input, it `keeps_photographs`.

    The `levels` hold where the options say nothing of them. `known` are the classes of the model to train.
    Files' names are stored, and if it `names_rows`, so is the place of each sample in an array.
    """

    given: Sequence[Given]
    options: DataOptions
    progress: Progress | None
    channels: int | None = None
    window: int | None = None
    seed: int = 0
    keeps_photographs: bool = False
    levels: Levels = AS_STORED
    known: Sequence[str] = ()
    names_rows: bool = False

    @property
    def name(self) -> str:
        return all_called(self.given)

    @property
    def inputs(self) -> list[Location]:
        return [self.options.locate(given) for given in (*self.given, self.options.test) if isinstance(given, str)]

    @property
    def target(self) -> Target:
        return Target(self.options.size, self.channels, levels=self.options.levels(self.levels))

    def changed(self, **options: Any) -> "Preparation":
        return replace(self, options=self.options.changed(**options))

    def into(self, output: Output) -> tuple[DataSet, dict[str, Any] | None]:
        """The data set, and what was found in its images."""
        options, name = self.options, self.name
        runner, destination = options.open_runner(output.place, PendingClaim()), Destination(output)
        if not self.keeps_photographs:
            destination.require_same_options(options.shards, self.target, self.seed)
        with runner, Workspace(RemoteLister(runner)) as workspace:
            *given, second = sources.listed([*self.given, options.test], options, options.reading, runner, workspace)
            if len(given) == 1 and (text := sources.text_in(given[0])):
                contents, rows, splitting = self._of_text(text, second)
                with self._writing(None, runner, destination, workspace) as writer:
                    return self._written(contents, rows, splitting, writer, destination), None
            if self.window is not None:
                raise Error(f"--window is for a plain text in a .txt file, which {name} is not.")
            samples = self._samples(given, second)
            if options.size and samples.targets.kind == MASKS and not self.keeps_photographs:
                raise Error(
                    f"{name} has masks, whose pictures keep their own scale.\n"
                    "Leave out --size. Give it to `train`, where it is the size of the crops."
                )
            splitting = self._splitting(samples)
            samples = groups.settled(samples, splitting, name, is_asked_for=bool(options.group_column))
            destination.require_same_samples(samples, splitting, options.skip_bad)
            with self._writing(samples, runner, destination, workspace) as writer:
                labelling = labelling_of(samples, name, writer, self.target, options)
                spool = self._in_bytes(labelling, splitting, writer)
                rows = splits.assign(spool, labelling.strata(spool), splitting)
                if options.holdout and "test" not in rows:
                    units = "groups" if spool.has_groups else "different images"
                    raise Error(f"{name} has too few {units} to hold out {options.holdout:g} of them.")
                inputs, stored = spool.inputs(), labelling.stored(spool, rows["train"])
                left_out = len(spool.samples) - sum(map(len, rows.values()))
                contents = Contents(inputs, stored, spool.identities, spool, left_out)
                dataset = self._written(contents, rows, splitting, writer, destination)
            return dataset, findings(spool, labelling.truths(spool, dataset.manifest.inputs), dataset.manifest, rows)

    @contextmanager
    def _writing(
        self, samples: Samples | None, runner: Runner, destination: Destination, workspace: Workspace
    ) -> Iterator[Runner]:
        destination.restrict_to(workspace.readers([samples] if samples else [], destination.folder))
        with destination.claimed() as staging:
            assert runner.settings.claim
            runner.settings.claim.set_result(staging)
            with sources.runner_for(samples, runner, self.options) as writer:
                yield writer

    def _written(
        self, contents: Contents, rows: dict[str, Rows], splitting: Splitting, runner: Runner, out: Destination
    ) -> DataSet:
        training = len(rows["train"])
        shards = self.options.shards or out.shards_held or splits.shards_for(training, contents.inputs)
        dealt = splits.deal(rows, shards, splitting.seed)
        manifest, files = write_shards(runner, contents, dealt, runner.depot.lasting_folder("prepare"))
        if contents.spool and (self.names_rows or any(contents.spool.samples.names)):
            files[NAMES] = names = encoded_names(contents.spool.samples, dealt)
            manifest = manifest.changed(named=True, names_sha256=hashlib.sha256(names).hexdigest())
        return out.commit(manifest.changed(splitting=splitting), files)

    def would_change(self, held: Manifest) -> bool:
        """Whether it asks for other splits or shards than a data set has."""
        options, made = self.options, held.splitting or Splitting(seed=0, holdout=None, validation=None)
        same_splits = options.holdout in (None, 0, made.holdout) and options.validation in (None, made.validation)
        return not (same_splits and options.test is None and options.shards in (None, len(held.shards)))

    def of_a_dataset(self, held: Manifest) -> "Preparation":
        """To cut that one again. Its images stay as they are, and a new test split is brought to their size."""
        size = held.inputs.shape[1:] if self.options.test is not None and held.holds == "pixels" else None
        has_holdout = held.splitting and held.splitting.holdout == self.options.holdout
        return self.changed(size=size, holdout=None if has_holdout else self.options.holdout)

    def without_jobs(self) -> "Preparation":
        return replace(self, options=self.options.inline())

    def _of_text(self, path: Path, test: object) -> tuple[Contents, dict[str, Rows], Splitting]:
        options, files = self.options, {"train": path}
        if flags := [flag for flag in options.reading.flags() if flag != "--encoding"]:
            advice = "If it is a list, its pictures are missing."
            raise Error(f"{self.name} is a text, and has no use for {flags[0]}. {advice}")
        if options.size or self.channels:
            raise Error(f"{self.name} is a text, and has no use for --size or --channels.")
        if test is not None:
            if options.holdout or not (second := sources.text_in(test)):
                raise Error(f"{path} is a text, so its test split comes from either --holdout or a second .txt file.")
            files["test"] = second
        validation = splits.DEFAULT_VALIDATION if options.validation is None else options.validation
        splitting = Splitting(seed=self.seed, holdout=options.holdout or None, validation=validation)
        texts = {split: corpus.read(file, options.encoding) for split, file in files.items()}
        return *corpus.cut(path, texts, self.window or corpus.DEFAULT_WINDOW, options.holdout, validation), splitting

    def _samples(self, given: Sequence[Any], second: Any) -> Samples:
        samples = several.read(self.given, given, self.options.reading.changed(known=self.known))
        if "train" not in samples.split_names:
            raise Error(f"{self.name} has no training samples, only a {samples.split_names[0]} split.")
        if second is not None:
            if samples.prepared and samples.prepared.inputs.levels.changes_bytes:
                raise Error(f"{self.name} has its bands and range already.\nPrepare its source again, with --test.")
            other = sources.read(second, "test", self.options.reading.beside(samples.targets, "test"))
            if "test" in samples.split_names:
                log.warning("Leaving out the source's own test split, since --test is given.")
            test = other.of_split("test" if "test" in other.split_names else other.split_names[0])
            samples = Samples.joined([samples[~samples.are_in("test")], test.as_split("test")])
            samples = with_labelled_splits(samples, "--test")
        if self.options.holdout and "test" in samples.split_names:
            raise Error("there is a test split already.\nLeave out --holdout.")
        return samples

    def _splitting(self, samples: Samples) -> Splitting:
        validation: float | Literal["auto"] | None = self.options.validation
        if validation is None and "validation" not in samples.split_names and not samples.prepared:
            validation = "auto"
        elif validation is not None and "validation" in samples.split_names:
            log.warning("Joining the source's own validation split to training, since --validation is given.")
        return Splitting(seed=self.seed, holdout=self.options.holdout or None, validation=validation, by="content")

    def _in_bytes(self, labelling: Labelling, splitting: Splitting, runner: Runner) -> Spool:
        """Pictures of more than 8 bits are read twice, since their range is that of the training split.

        So are pictures that disagree about whether their last band is transparency.
        """
        spool = self._spooled(labelling, runner, measures=self.target.levels.is_open)
        if channels := spool.bands.agreed():
            del spool
            return replace(self, channels=channels)._in_bytes(labelling, splitting, runner)
        if spool.measured:
            strata = labelling.strata(spool)
            levels = spool.range_of(splits.assign(spool, strata, splitting)["train"], self.name)
            if levels.range and levels.top != 255:
                words = levels_in_words(levels.described())
                log.info("Taking %s, as measured on the training pictures. --range sets another range.", words)
            if ordinary := len(spool.samples) - spool.measured:
                log.info("Taking the %s pictures of 8 bits as they are.", f"{ordinary:,}")
            del spool
            spool = replace(self, levels=levels)._spooled(labelling, runner, measures=False)
        if (channels := spool.inputs().shape.channels) not in (1, 3) and not self.target.levels.bands:
            log.info("Taking each of the pictures' %d bands as a channel. --bands chooses among them.", channels)
        if count := spool.bands.transparent:
            log.info(
                "Taking the last band of %s pictures as transparency. --bands can name it as a channel.", f"{count:,}"
            )
        return spool

    def _spooled(self, labelling: Labelling, runner: Runner, measures: bool) -> Spool:
        def spooled_as(holds: Holding) -> Spool:
            return labelling.spooled(
                runner, Decoding(self.target, holds, self.options.skip_bad, measures), self.progress
            )

        if labelling.holds:
            return spooled_as(labelling.holds)
        samples = labelling.samples
        task = task_class(samples.targets.kind)
        is_stretched = self.target.size and not self.keeps_photographs
        if is_stretched or not (task.takes_photographs and samples.pictures.are_encoded.all()):
            return spooled_as("pixels")
        sides = surveyed_sides(runner, samples)
        if photographs.are_large(sides) or (not self.target.size and (len(set(sides)) > 1 or samples.prepared)):
            return spooled_as("photographs")
        try:
            return spooled_as("pixels")
        except MixedSizes:  # The survey did not meet the odd ones.
            return spooled_as("photographs")
