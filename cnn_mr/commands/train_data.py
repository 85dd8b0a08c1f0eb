"""The data set that `train` starts or resumes a run on."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from cnn_mr.checkpoints.run import DATASET, Run
from cnn_mr.commands.prepare import Preparation
from cnn_mr.datasets.dataset import MANIFEST, DataSet
from cnn_mr.datasets.destination import Destination
from cnn_mr.datasets.findings import copies_in_words
from cnn_mr.datasets.identities import STORED
from cnn_mr.datasets.manifest import FILES, Manifest
from cnn_mr.errors import Error
from cnn_mr.storage import Local
from cnn_mr.storage.outputs import Output, Taken
from cnn_mr.storage.temporary import temporary_folder
from cnn_mr.tasks import task_for

log = logging.getLogger(__name__)


# Where the data set of a run that is to replace another waits, so that a refusal leaves that one whole.
_NEXT_DATASET = ".cnn-mr-dataset"


@contextmanager
def data_for(given: DataSet | None, preparation: Preparation, run: Run, dry_run: bool) -> Iterator[DataSet]:
    """The `given` data set, or the one in the run's folder that a source, or other splits or shards, are prepared into.

    One that was made here is removed again if an error leaves no run to use it.
    """
    if given:
        preparation.options.reading.require_fitting(given.manifest.inputs, given.folder)
    held = None if run.is_disregarded else _held_by(run)
    trained_on = run.latest().metadata.fingerprint if held and run.iterations else None
    trained = held if held and held.manifest.fingerprint == trained_on else None
    if given and trained and given.manifest.fingerprint == trained_on:
        preparation = preparation.changed(test=None)  # The run's own data set has it already.
    is_cut_again = given and trained and given.manifest.fingerprint != trained_on
    if given and not (is_cut_again or preparation.would_change(given.manifest)):
        yield given
        return
    if trained:
        preparation = _as_before(preparation, trained.manifest)
    if trained and not (given or preparation.options.ignore_label):
        inputs = trained.manifest.inputs
        preparation = preparation.changed(ignore_label=(*inputs.ignored_values, *inputs.ignored_names))
    if given:
        preparation = preparation.of_a_dataset(given.manifest)
    if dry_run:
        with _prepared_aside(preparation) as dataset:
            yield trained if trained and _has_the_samples_of(trained, dataset) else dataset
        return
    output = replace(run.output / DATASET, overwrite=run.is_disregarded)
    if run.is_disregarded:
        run.output.require_no_input([DATASET])
        if output.is_link:
            raise Error(f"{output.place} is a link, and what it leads to is not the run's.\nRemove the link first.")
        output = replace(output, place=run.folder / _NEXT_DATASET)
    with run.output.removed_if_unused(), output.removed_if_unused():
        try:
            dataset, found = preparation.into(output)
        except Taken as error:
            if not run.iterations:
                raise
            dataset, found = _unchanged(trained, preparation, run, error), None
        if not held:
            describe(dataset, found or {}, dataset.folder)
        try:
            yield dataset
        except Error:
            if not (held or run.iterations):
                Destination(output).withdraw(dataset.manifest)
            raise


@contextmanager
def nothing_left_waiting(run: Run) -> Iterator[None]:
    try:
        yield
    finally:
        if run.is_disregarded:
            run.folder.remove([_NEXT_DATASET])


def started_over(run: Run, dataset: DataSet) -> DataSet:
    """Clears the claimed run, and gives its place to the data set that has been waiting, if one has."""
    if dataset.folder != run.folder / _NEXT_DATASET:
        run.clear()
        return dataset
    with (destination := Destination(run.output / DATASET)).claimed():
        run.clear()
        names = sorted(dataset.folder.look().names - {MANIFEST})
        moved = destination.commit(dataset.manifest, {name: dataset.folder / name for name in names})
    run.folder.remove([_NEXT_DATASET])
    return moved


def _held_by(run: Run) -> DataSet | None:
    try:
        return DataSet.open(run.folder / DATASET)
    except Error:
        return None


def _as_before(preparation: Preparation, held: Manifest) -> Preparation:
    """The options that a run's own data set was made with need not be repeated."""
    options, reading = preparation.options, preparation.options.reading.for_model(held.inputs)
    before: dict[str, Any] = {"shards": len(held.shards), "task": reading.task}
    if held.holds == "pixels" and task_for(held.inputs).takes_images:
        before["size"] = held.inputs.shape[1:]
    if splitting := held.splitting:
        before["holdout"] = splitting.holdout
        before["validation"] = None if splitting.validation == "auto" else splitting.validation
    left_out = {name: value for name, value in before.items() if getattr(options, name) is None}
    known = held.inputs.classes if task_for(held.inputs).takes_photographs else ()
    return replace(preparation.changed(**left_out, skip_bad=True), levels=held.inputs.levels, known=known)


@contextmanager
def _prepared_aside(preparation: Preparation) -> Iterator[DataSet]:
    with temporary_folder() as folder:
        yield preparation.without_jobs().into(Output(Local(folder)))[0]


def _unchanged(held: DataSet | None, preparation: Preparation, run: Run, refusal: Taken) -> DataSet:
    """The run's own data set, if the source differs from it only in ways that change no weight.

    Those are a `--test` that is not repeated, and metadata that was kept in its photographs.
    """
    lacks_test = held and preparation.options.test is None and "test" in held.manifest.class_counts
    if held and (lacks_test or held.manifest.has_picture_metadata):
        with _prepared_aside(preparation) as dataset:
            if _has_the_samples_of(held, dataset) or (lacks_test and _lacks_only_copies(held, dataset)):
                return held
    raise Error(
        f"{run.folder} was trained on other samples, shards or pixels than this source and these options give.\n"
        f"To go on with its own, give {run.folder / DATASET} in place of the source. Or choose another --out."
    ) from refusal


def _has_the_samples_of(held: DataSet, other: DataSet) -> bool:
    """In the splits that a run reads, with the same labels and in the same shards."""

    def samples_in(dataset: DataSet) -> list[object]:
        with dataset.on_this_machine() as local:
            splits = [split for split in ("train", "validation") if split in dataset.manifest.class_counts]
            labels = [list(dataset.manifest.inputs.targets_of(local.labels(split))) for split in splits]
        identities = [None if (rows := dataset.identities(split)) is None else rows.tobytes() for split in splits]
        return [len(dataset.manifest.shards), labels, identities]

    return samples_in(held) == samples_in(other)


def _lacks_only_copies(held: DataSet, other: DataSet) -> bool:
    """Whether `held` is the other without those that it has left out, as copies of its test pictures."""

    def samples_in(dataset: DataSet) -> Counter[tuple[int, object]]:
        samples = Counter[tuple[int, object]]()
        with dataset.on_this_machine() as local:
            for split in set(dataset.manifest.class_counts) - {"test"}:
                if (rows := dataset.identities(split)) is not None:
                    labels = dataset.manifest.inputs.targets_of(local.labels(split))
                    samples.update(zip(rows[:, STORED].tolist(), labels, strict=True))
        return samples

    ours, theirs = held.manifest, other.manifest
    if not ours.left_out or (ours.splitting, len(ours.shards)) != (theirs.splitting, len(theirs.shards)):
        return False
    kept, given = samples_in(held), samples_in(other)
    return kept <= given and kept.total() + ours.left_out == given.total() + theirs.left_out


def describe(dataset: DataSet, found: Mapping[str, Any], place: object) -> None:
    manifest = dataset.manifest
    for skipped in found.get("skipped", ()):
        log.warning("Skipped %(input)s, which %(cause)s.", skipped)
    sizes = ", ".join(f"{manifest.samples(split):,} {split}" for split in manifest.class_counts)
    log.info("Prepared %s in %s: %s.", manifest.holds if manifest.holds in FILES else "samples", place, sizes)
    for line in copies_in_words(found):
        log.info("%s", line)
    for pair in found.get("shared", ()):
        log.warning("%(images)d of the %(split)s images are also in %(with)s, which cannot do without them.", pair)
    if count := found.get("shared_groups"):
        log.warning("The source's own splits share %d groups, which flatters the accuracy.", count)
    for names in found.get("similar_classes", ()):
        log.warning("Separate classes with nearly the same name: %s.", ", ".join(names))
    if found.get("conflicts"):
        log.warning(
            "Sets of identical images with different labels: %d. `cnn-mr prepare` lists them.", found["conflicts"]
        )
