"""What `train` settles before a run starts or resumes: its data set, and its network if the user names none."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cnn_mr.checkpoints.run import DATASET, Run
from cnn_mr.commands import open_model
from cnn_mr.commands.prepare import Preparation
from cnn_mr.commands.runner_options import RunnerChoice
from cnn_mr.datasets.dataset import DataSet
from cnn_mr.datasets.destination import Taken
from cnn_mr.datasets.manifest import Manifest
from cnn_mr.datasets.pixels import Target
from cnn_mr.errors import Error
from cnn_mr.graph.ops.layer import ALL
from cnn_mr.storage import Local, Location
from cnn_mr.storage.temporary import temporary_folder
from cnn_mr.tasks import task_for
from cnn_mr.training.defaults import PRETRAINED
from cnn_mr.training.overrides import merged
from cnn_mr.training.pretrained import Pretrained
from cnn_mr.training.request import GivenRecipe, Request

log = logging.getLogger(__name__)


@contextmanager
def data_for(given: DataSet | None, preparation: Preparation, run: Run, dry_run: bool) -> Iterator[DataSet]:
    """The `given` data set, or the one in the run's folder that a source, or other shards, are prepared into.

    One that was made here is removed again if an error leaves no run to use it.
    """
    if given:
        preparation.reading.require_fitting(given.manifest.inputs, given.folder)
    if held := _held_by(run):
        preparation = _as_before(preparation, held, run)
    if given and preparation.shards in (None, len(given.manifest.shards)):
        yield given
        return
    if given:
        preparation = replace(preparation, target=Target(), for_training=False)
    with ExitStack() as cleanup:
        place: Location = run.folder / DATASET
        if dry_run:
            place, preparation = Local(cleanup.enter_context(temporary_folder())), preparation.without_jobs()
        elif isinstance(run.folder, Local) and not run.folder.path.exists():
            cleanup.callback(_remove_if_empty, run.folder.path)
        try:
            dataset, found = preparation.into(place)
        except Taken as error:
            if not run.iterations:
                raise
            raise Error(
                f"{run.folder} was trained on other samples, shards or pixels than this source and these options give."
                f"\nTo go on with its own, give {place} in place of the source. Or choose another --out."
            ) from error
        if not (held or dry_run):
            _describe(dataset, found or {})
        try:
            yield dataset
        except Error:
            if not (held or run.iterations):
                run.folder.remove([DATASET])
            raise
        if not dry_run:
            cleanup.pop_all()


def _held_by(run: Run) -> Manifest | None:
    try:
        return DataSet.open(run.folder / DATASET).manifest
    except Error:
        return None


def _as_before(preparation: Preparation, held: Manifest, run: Run) -> Preparation:
    """The options that a run's own data set was made with need not be repeated."""
    if not run.iterations or run.latest().metadata.fingerprint != held.fingerprint:
        return preparation
    is_stretched = held.holds == "pixels" and task_for(held.inputs).takes_images and not preparation.target.size
    target = Target(held.inputs.shape[1:]) if is_stretched else preparation.target
    reading = replace(preparation.reading.for_model(held.inputs), known=())
    shards, target = preparation.shards or len(held.shards), target._replace(bits=reading.bits)
    return replace(preparation, shards=shards, reading=reading, target=target, skip_bad=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _describe(dataset: DataSet, found: Mapping[str, Any]) -> None:
    manifest = dataset.manifest
    for skipped in found.get("skipped", ()):
        log.warning("Skipped %(input)s, which %(cause)s.", skipped)
    sizes = ", ".join(f"{manifest.samples(split):,} {split}" for split in manifest.class_counts)
    log.info(
        "Prepared %s in %s: %s.", "photographs" if manifest.holds == "photographs" else "samples", dataset.folder, sizes
    )
    for pair in found.get("shared", ()):
        log.warning("%(images)d of the %(split)s images are also in %(with)s, which flatters the accuracy.", pair)
    if count := found.get("shared_groups"):
        log.warning("The source's own splits share %d groups, which flatters the accuracy.", count)
    for names in found.get("similar_classes", ()):
        log.warning("Separate classes with nearly the same name: %s.", ", ".join(names))
    if found.get("conflicts"):
        log.warning(
            "Sets of identical images with different labels: %d. `cnn-mr prepare` lists them.", found["conflicts"]
        )


def with_network(request: Request, manifest: Manifest, is_source: bool, choice: RunnerChoice) -> Request:
    """Where it names no network, one is chosen. A data set of pixels keeps its task's default."""
    task, shape = task_for(manifest.inputs), manifest.inputs.shape
    if request.has_network:
        is_small = manifest.holds == "pixels" and not manifest.inputs.is_large
        resizing = request.init and request.init.model.metadata.inputs.resizing
        if is_small and resizing and resizing.crop and "preprocessing.size" not in request.overrides:
            log.info("The images are only %d×%d. Enlarged, as by --size 128, they would suit it better.", *shape[1:])
        return request
    could_be_pretrained = task.takes_photographs and shape.channels in (1, 3)
    if not (is_source or manifest.holds == "photographs"):
        if could_be_pretrained and (manifest.inputs.is_large or shape.channels == 3) and not request.recipe:
            log.info("If these are photographs, a pretrained network would do better: give `train` the source itself.")
        return request
    if could_be_pretrained and manifest.inputs.is_large:
        return _pretrained(request, choice)
    best = GivenRecipe.named(task.best_recipe).for_task(task)
    log.info(
        "Choosing the recipe %s, the built-in one for %s.", best.name, task.summary(len(manifest.inputs.classes), shape)
    )
    given = request.recipe
    return replace(request, recipe=given._replace(fields=merged(best.fields, given.fields)) if given else best)


def _pretrained(request: Request, choice: RunnerChoice) -> Request:
    is_open = request.freeze is None and "freeze" not in (
        *request.overrides,
        *(request.recipe.fields if request.recipe else ()),
    )
    log.info(
        "Choosing %s, since these are photographs, where a pretrained network does far better than a new one.%s",
        PRETRAINED,
        " Only its head is trained, which takes one pass. With --init, all layers are." * is_open,
    )
    try:
        init = Pretrained(open_model(choice.locate(PRETRAINED)), PRETRAINED)
    except Error as error:
        raise Error(
            f"{error} Pass it as --init, with --freeze all.\nTo train without one, pass --recipe resnet --size 64."
        ) from error
    return replace(request, init=init, keys={**request.keys, "freeze": ALL} if is_open else request.keys)
