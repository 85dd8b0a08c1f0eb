"""The samples that `evaluate`, `compare`, `report` and `compress` score: one split of a data set, or of any source."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnn_mr.checkpoints.seen import are_seen
from cnn_mr.commands import conventions, sources
from cnn_mr.commands.labelling import labelling_of
from cnn_mr.commands.options import Preprocessing, RunnerOptions
from cnn_mr.commands.sources import Given, called
from cnn_mr.commands.trial_sample import spread_over
from cnn_mr.datasets import corpus, splits
from cnn_mr.datasets.copy_sets import Mask
from cnn_mr.datasets.dataset import NAMES, DataSet
from cnn_mr.datasets.identities import GIVEN, pictures_among
from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.pixels import Target
from cnn_mr.datasets.readers.options import ReadingOptions
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import choose_split
from cnn_mr.datasets.spooling import Decoding
from cnn_mr.datasets.writer import Contents, encoded_names
from cnn_mr.errors import Error
from cnn_mr.mapreduce.jobs.listing import RemoteLister
from cnn_mr.mapreduce.jobs.writing import write_shards
from cnn_mr.mapreduce.runners import Runner
from cnn_mr.progress import Meter
from cnn_mr.storage import Location
from cnn_mr.storage.audience import Audience
from cnn_mr.training.recipe import TrainingModel

log = logging.getLogger(__name__)

# The `split` of a source that has none.
WHOLE = "all"


class ScoringOptions(ReadingOptions, RunnerOptions):
    preprocessing: Preprocessing = ()


class Scored(NamedTuple):
    """The `model` is set to take the `data`, which are temporary if a source's. Their `readers` may see them.

    `seen` marks the samples of the split that are left out, since the model was trained on them, if that is known.
    """

    model: TrainingModel
    data: DataSet
    split: str
    shown: str
    readers: Callable[[Location], Audience]
    runner: Runner
    seen: Mask | None

    @property
    def left_out(self) -> int | None:
        return None if self.seen is None else self._counted(self.seen)

    def _counted(self, rows: Mask) -> int:
        """Of tiles, it counts the pictures."""
        identities = self.data.identities(self.split) if self.data.manifest.holds == "tiles" else None
        return int(np.count_nonzero(rows)) if identities is None else pictures_among(identities[rows, GIVEN])

    @property
    def note(self) -> str | None:
        if not self.left_out:
            return None
        rows = self.data.manifest.samples(self.split)
        total = self._counted(np.ones(rows, bool))
        some = f"{self.left_out:,} of the {total:,} samples"
        if self.seen is not None and self.left_out + self._counted(~self.seen) > total:  # Some are scored in part.
            some = f"{np.count_nonzero(self.seen):,} of the pictures' {rows:,} tiles"
        return f"Leaving out {some}: the model was trained on them or on near copies."

    def wanted_by_shard(self) -> list[NDArray[np.uint8]]:
        """As `Scoring` takes them."""
        if self.seen is None or not self.seen.any():
            return []
        ends = np.cumsum([shard.samples.get(self.split, 0) for shard in self.data.manifest.shards])
        return list(map(np.packbits, np.split(~self.seen, ends[:-1])))


@contextmanager
def opened(
    given: Given, split: str | None, model: TrainingModel, origin: str, options: ScoringOptions, named: bool = False
) -> Iterator[Scored]:
    """A source that has no test split gives its validation split, or else all. Only if `named` does it keep names,
    and know which samples are copies of each other.
    """
    model = model.with_levels(options.levels(model.metadata.inputs.levels))
    with options.open_runner() as runner, Workspace(RemoteLister(runner)) as workspace:
        found = read(given, split, model, options, runner, workspace, named)
        model, data, split = found.fitted(model, origin), found.data, found.split
        samples = Scored(model, data, split, found.shown, found.readers, runner, seen_in(model, data, split, options))
        if samples.seen is not None and samples.seen.all():
            raise Error(
                f"{origin} was trained on all {samples.left_out:,} of these samples of {called(given)}, or on near "
                "copies.\nGive it new ones, or pass --split train to score training samples."
            )
        if samples.note:
            log.warning("%s", samples.note)
        yield samples


class Read(NamedTuple):
    """One split, in the form that a model takes. Conventions are tried on the `sample`, if there is one."""

    data: DataSet
    split: str
    shown: str
    sample: conventions.Sample | None
    readers: Callable[[Location], Audience]

    def fitted(self, model: TrainingModel, origin: str) -> TrainingModel:
        """Set to take these samples. It refuses those that do not fit."""
        data, split, shown, sample, _ = self
        model = conventions.with_names(model, data, split, origin, shown)
        model = conventions.settled(model, sample or conventions.Sample(data, split, is_scored=True), origin)
        model.numbers_for(data.manifest, split, origin, shown)
        return model


def read(
    given: Given,
    split: str | None,
    model: TrainingModel,
    options: ScoringOptions,
    runner: Runner,
    workspace: Workspace,
    named: bool,
) -> Read:
    if data := sources.as_dataset(given, options):
        split = choose_split(data.manifest.class_counts, split, given)
        other = conventions.split_to_try(data.manifest.class_counts, split)
        return Read(data, split, called(given), conventions.Sample(data, other) if other else None, data.folder.readers)
    decoder = _Decoder(model.metadata.inputs, options, runner, workspace, named, [])
    data, split, sample = decoder.read(given, None if split == "test" else split, conventions.is_open(model))
    return Read(data, split, called(given), sample, partial(workspace.readers, decoder.tables))


def seen_in(model: TrainingModel, data: DataSet, split: str, options: ScoringOptions) -> Mask | None:
    """A running text may well repeat itself, so it is scored whole."""
    if split == "train" or not model.task.takes_images:
        return np.zeros(data.manifest.samples(split), bool)
    return are_seen(model.checkpoint, data, split, options.locate)


class _Decoder(NamedTuple):
    """Makes temporary data sets, with the very pixels that `predict` would take. It notes the `tables` of them."""

    inputs: Inputs
    options: ScoringOptions
    runner: Runner
    workspace: Workspace
    named: bool
    tables: list[Samples]

    def read(self, given: Given, wanted: str | None, to_try: bool) -> tuple[DataSet, str, conventions.Sample | None]:
        """One split, its name, and perhaps a few pictures of another `to_try` conventions on."""
        reading = self.options.reading.for_model(self.inputs)
        [source] = sources.listed([given], self.options, reading, self.runner, self.workspace)
        if file := sources.text_in(source):
            text = corpus.read(file, reading.encoding)
            contents, _ = corpus.cut(file, {"train": text}, self.inputs.shape.width, None, None)
            return self._written(contents, WHOLE, self._writer(None)), WHOLE, None
        samples = sources.read(source, "source", reading)
        split = choose_split(samples.split_names, wanted, called(given))
        name = WHOLE if samples.split_names == ["train"] and not wanted else split
        data = self._decoded(samples.of_split(split), called(given), name, self.options.skip_bad)
        if not (to_try and (other := conventions.split_to_try(samples.split_names, split))):
            return data, name, None
        few = samples.of_split(other)
        return (
            data,
            name,
            conventions.Sample(self._decoded(few[spread_over(len(few))], called(given), other, True), other),
        )

    def _writer(self, samples: Samples | None) -> Runner:
        return self.workspace.enter_context(sources.runner_for(samples, self.runner, self.options))

    def _decoded(self, samples: Samples, origin: str, split: str, skip_bad: bool) -> DataSet:
        samples, kind, writer = samples.as_split("train"), samples.targets.kind, self._writer(samples)
        self.tables.append(samples)
        how = Decoding(Target.of(self.inputs), "pixels", skip_bad, finds_near_copies=self.named)
        labelling = labelling_of(samples, origin, writer, how.target, self.options, self.inputs)
        spool = labelling.spooled(writer, how, Meter("Read"))
        for path, cause in spool.skipped:
            log.warning("Skipped %s, which %s.", path, cause)
        stored = labelling.stored(spool, spool.rows["train"])
        inputs = self.inputs.changed(kind=kind, shape=self.inputs.shape if labelling.holds else spool.inputs().shape)
        return self._written(Contents(inputs, stored, spool.identities, spool), split, writer)

    def _written(self, contents: Contents, split: str, writer: Runner) -> DataSet:
        rows, folder = np.arange(len(contents.identities)), writer.depot.lasting_folder("prepare")
        dealt = {split: np.array_split(rows, splits.shards_for(len(rows), self.inputs))}
        manifest, files = write_shards(writer, contents, dealt, folder)
        if self.named and contents.spool:
            files[NAMES], manifest = encoded_names(contents.spool.samples, dealt), manifest.changed(named=True)
        folder.put(files)
        return DataSet(folder, manifest, temporary=True)
