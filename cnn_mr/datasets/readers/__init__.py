"""Readers turn a listing into a table of samples. A new form of source is one module, and one line in `READERS`."""

import logging
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.readers import (
    annotations,
    archives,
    arrays,
    cifar,
    folders,
    idx,
    names,
    parquet,
    parquet_file,
    prepared,
    tables,
    webdataset,
)
from cnn_mr.datasets.readers.masks import forms as masks
from cnn_mr.datasets.readers.tables.found import DELIMITED
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.errors import Error

log = logging.getLogger(__name__)


class Reader(NamedTuple):
    """`find` gives the files or folders that have its `form`, if any do, and `read` makes their table."""

    form: str
    find: Callable[[Source], Sequence[Any]]
    read: Callable[[Source, Any], Samples]
    how_to_choose: str = "move the other files away"


CLASS_FOLDERS = Reader("class folders", folders.find, folders.read, folders.TO_USE_THE_FOLDERS)
# It also weighs any class folders beside them.
TABLES = Reader("tables (CSV, JSONL or .xlsx)", tables.find, tables.read, "give that file as the source")
SHARDS = Reader("WebDataset shards", webdataset.find, webdataset.read)
READERS = [
    SHARDS,
    Reader("IDX files", idx.find, idx.read),
    Reader("CIFAR files", cifar.find, cifar.read),
    Reader("pictures with --label-pattern", names.find, names.read),
    TABLES,
    Reader("Parquet", parquet.find, parquet.read),
    Reader(".npz or HDF5", arrays.find, arrays.read, "give that file as the source"),
    CLASS_FOLDERS,
]
COLLECTIONS = (*tables.SUFFIXES, *arrays.SUFFIXES)


class _Claim(NamedTuple):
    reader: Reader
    found: Sequence[Any]
    samples: Samples

    def __str__(self) -> str:
        return f"{self.reader.form} ({self.found[0]})"


def opened(source: Source) -> Source:
    """With an archive unpacked. A shard is read in place."""
    return source if source.listing.is_one_file and webdataset.find(source) else archives.opened(source)


def read(source: Source) -> Samples:
    """All readers are asked. If none knows the listing, it may only wrap the source."""
    source = opened(source)
    if prepared.is_one(source):
        return prepared.read(source)
    if not (samples := masks.read(source)):
        try:
            if not (claims := _claims(source)):
                return read(_wrapped_in(source))
        except folders.Unlabelled:
            masks.refuse_if_wanted(source)
            annotations.refuse_if_any(source.listing)
            raise
        samples = _chosen(source, claims)
    for note in samples.notes:
        log.warning("%s", note)
    return samples


def _chosen(source: Source, claims: Sequence[_Claim]) -> Samples:
    claims = [claim for claim in claims if claim.samples.targets.has_labels] or claims[:1]
    chosen = reduce(partial(_settled, source), claims)
    if chosen.samples.targets.kind != MASKS:
        masks.refuse_if_wanted(source)
    if source.reading.needs_labels and not chosen.samples.targets.has_labels:
        annotations.refuse_if_any(source.listing)
    if len(claims) > 1:
        log.info("Reading %s as %s.", source.listing, chosen)
    return chosen.samples


def _claims(source: Source) -> list[_Claim]:
    claims = list[_Claim]()
    for reader in [CLASS_FOLDERS] if source.reading.class_level else READERS:
        if reader is CLASS_FOLDERS and any(claim.reader is TABLES for claim in claims):
            continue
        if claims and claims[0].reader is SHARDS and webdataset.have_lists(source, claims[0].found):
            break
        try:
            if found := reader.find(source):
                claims.append(_Claim(reader, found, reader.read(source, found)))
        except Error as error:
            if not claims:
                raise
            # A model or its predictions may have been saved beside the source.
            log.warning("Leaving out a file beside %s: %s", claims[-1], source.workspace.first_line(error))
    return claims


def _settled(source: Source, first: _Claim, second: _Claim) -> _Claim:
    """The same images may be there in two formats."""
    ours, theirs = first.samples, second.samples
    if list(ours.targets) == list(theirs.targets) and np.array_equal(ours.splits, theirs.splits):
        return first
    raise Error(
        f"{source.listing} can be read as {first} or as {second}, and they give different samples.\n"
        f"For the first, {first.reader.how_to_choose}. For the second, {second.reader.how_to_choose}."
    )


def _wrapped_in(source: Source) -> Source:
    """Its one archive, collection or folder. Otherwise the error says what is lacking."""
    listing = source.listing
    forms = (
        f"It reads {', '.join(reader.form for reader in READERS)}, pictures with masks or polygons, a .txt text, "
        "a data set, or a zip or tar of those."
    )
    if listing.is_one_file and not source.reading.class_level:
        advice = "Give the folder that holds the IDX files." if "idx" in listing.files[0] else forms
        raise Error(f"{listing} is not a kind of file that cnn-mr reads.\n{advice}")
    if folders.has_classes(listing):
        source.reading.refuse_columns(listing)
    pictured = listing.picture_folders
    files = [
        *listing.files_ending(*parquet_file.SUFFIXES, *arrays.SUFFIXES),
        *filter(archives.is_archive, listing.files),
    ]
    if not files and (inner := folders.wrapped(listing)):
        return source.within(inner)
    if source.reading.class_level and not any(map(archives.is_archive, listing.files)):
        raise Error(f"{listing} has no class folders for --class-level to apply to.")
    if files := files or listing.files_ending(*DELIMITED, ".jsonl", ".xlsx"):
        if pictured or listing.has_loose_pictures:
            annotations.refuse_if_any(listing)
        return source.within(listing.only(source.the_one_of(files)))
    if (pictured or not listing.folders) and (links := folders.lost_folders(listing)):
        target = source.path(links[0]).readlink()
        raise Error(
            f"{listing.shown(links[0])} is a link to {target}, which cannot be found.\nMend the link, or remove it."
        )
    if listing.has_loose_pictures or pictured[1:]:
        raise folders.Unlabelled(listing if listing.has_loose_pictures else pictured[0])
    if len(pictured or listing.folders) == 1:
        return source.within((pictured or listing.folders)[0])
    raise Error(f"{listing} holds nothing that cnn-mr reads.\n{forms}")
