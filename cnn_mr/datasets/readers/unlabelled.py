"""Finds what to predict. Labels are not needed, but those that are there come along."""

import logging
from dataclasses import replace
from functools import cache

import numpy as np

from cnn_mr.datasets import readers
from cnn_mr.datasets.labels import MASKS, TAGS, VALUES, Targets
from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.readers import archives, folders, names, parquet, webdataset
from cnn_mr.datasets.readers.classes import loosely, with_one_spelling
from cnn_mr.datasets.readers.masks.pairing import pairing_of
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Files, Samples
from cnn_mr.datasets.source import DEFAULT_KIND, choose_split, class_name
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

# Every folder that `predict` writes has one.
PLAN = "_plan.json"


def to_predict(source: Source, split: str | None) -> Samples:
    """Without `split`, a folder gives all its pictures, and any other source its default split.

    The names are those that results have: a file's whole path, or else the name that the source gives.
    """
    source = readers.opened(source)
    listing = source.listing
    if listing.is_one_file:
        is_collection = listing.files_ending(*readers.COLLECTIONS, ".bin") or archives.is_tar(listing.files[0])
        pictures = [] if is_collection else listing.files
    elif pictures := [] if split else listing.pictures():
        for note in folders.other_files(listing, list(listing.walk())):
            log.warning("%s", note)
    elif not (split or parquet.find(source) or webdataset.find(source)):
        raise Error(f"{listing} holds no pictures, and is not a data set.")
    if pictures and source.reading.kind == MASKS:
        pictures = _without_masks(listing, pictures)
        return _named(Samples.of(Files(listing, pictures), Targets.none(len(pictures))))
    source = source._replace(reading=source.reading.changed(splits_by_folders=bool(split)))
    samples = _labelled(source, pictures) if pictures else readers.read(source)
    if not pictures:
        chosen = choose_split(samples.split_names, split, listing)
        if not split and samples.split_names[1:]:
            log.info("Predicting the %s split of %s. For another, pass --split.", chosen, listing)
        samples = samples.of_split(chosen)
    return _named(with_one_spelling(samples, source.reading.known))


def _without_masks(listing: Listing, paths: list[str]) -> list[str]:
    """Neither the true ones, nor those in a folder that `predict` has written within the source."""
    written = tuple(path.removesuffix(PLAN) for path in listing.walk() if path.endswith(f"/{PLAN}"))
    for folder in written:
        log.info("Leaving out %s, which `predict` wrote.", listing.shown(folder))
    if not (paths := [path for path in paths if not path.startswith(written)]):
        raise Error(f"{listing} holds no pictures but masks that were predicted.")
    if not (pairing := pairing_of(paths)):
        return paths
    pictures = {file.path for file in pairing.pictures}
    masks = [path for path in paths if path not in pictures]
    log.info("Leaving out the masks of %s, such as %s (%s in all).", listing, masks[0], f"{len(masks):,}")
    return [path for path in paths if path in pictures]


def _named(samples: Samples) -> Samples:
    if samples.pictures.are_cells:
        return samples
    return replace(samples, names=np.fromiter(map(samples.pictures.shown, range(len(samples))), object))


def _labelled(source: Source, paths: list[str]) -> Samples:
    """A folder that is named after one of the model's classes labels all that it holds."""
    if source.reading.label_pattern:
        return names.matched(source, paths)
    known = set() if source.reading.kind in (TAGS, VALUES) else set(map(loosely, source.reading.known))

    @cache
    def label_of(folder: str) -> str | None:
        return next((name for name in class_name(folder).split("/") if loosely(name) in known), None)

    labels = (label_of(path.rpartition("/")[0]) for path in paths)
    return Samples.of(Files(source.listing, paths), Targets.of(DEFAULT_KIND, labels))
