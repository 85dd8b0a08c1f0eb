"""Readers turn a listing into a table of samples. A new form of source is one module, and one line in `READERS`."""

import logging
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from cnn_mr.datasets.readers import archives, arrays, cifar, folders, idx, names, parquet, prepared, tables
from cnn_mr.datasets.readers.tables import beside_folders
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


CLASS_FOLDERS = Reader(
    "class folders", folders.find, folders.read, "move the other files away, or pass --label-pattern '([^/]+)/[^/]+$'"
)
TABLES = Reader("a CSV or TSV", tables.find, tables.read, "give that file as the source")
READERS = [
    CLASS_FOLDERS,
    Reader("IDX files", idx.find, idx.read),
    Reader("CIFAR files", cifar.find, cifar.read),
    Reader("pictures with --label-pattern", names.find, names.read),
    TABLES,
    Reader("Parquet", parquet.find, parquet.read),
    Reader(".npz or HDF5", arrays.find, arrays.read, "give that file as the source"),
]
COLLECTIONS = (*tables.SUFFIXES, *parquet.SUFFIXES, *arrays.SUFFIXES)


class _Claim(NamedTuple):
    reader: Reader
    found: Sequence[Any]
    samples: Samples

    def __str__(self) -> str:
        return f"{self.reader.form} ({self.found[0]})"


def read(source: Source) -> Samples:
    """All readers are asked. If none knows the listing, it may only wrap the source."""
    source = archives.opened(source)
    if prepared.is_one(source):
        return prepared.read(source)
    if not (claims := _claims(source)):
        return read(_wrapped_in(source))
    claims = [claim for claim in claims if claim.samples.targets.has_labels] or claims[:1]
    chosen = reduce(partial(_settled, source), claims)
    if len(claims) > 1:
        log.info("Reading %s as %s.", source.listing, chosen)
    for note in chosen.samples.notes:
        log.warning("%s", note)
    return chosen.samples


def _claims(source: Source) -> list[_Claim]:
    claims, refusal = list[_Claim](), None
    for reader in READERS:
        try:
            if found := reader.find(source):
                claims.append(_Claim(reader, found, reader.read(source, found)))
        except Error as error:
            if reader is CLASS_FOLDERS:
                refusal = error  # Folders that are no classes do not matter to a list of their pictures.
            elif not claims:
                raise
            elif claims[-1].reader is CLASS_FOLDERS:
                raise Error(f"{error}\nTo read {claims[-1]} instead, {CLASS_FOLDERS.how_to_choose}.") from error
            else:  # A model or its predictions may have been saved beside the source.
                log.warning("Leaving out a file beside %s: %s", claims[-1], source.workspace.first_line(error))
    if refusal and not claims:
        raise refusal
    return claims


def _settled(source: Source, first: _Claim, second: _Claim) -> _Claim:
    """The same images may be there in two formats."""
    ours, theirs = first.samples, second.samples
    if first.reader is CLASS_FOLDERS and second.reader is TABLES:
        if preferred := beside_folders.preferred(source, ours, theirs, second.found):
            return first if preferred is ours else second
    elif list(ours.targets) == list(theirs.targets) and np.array_equal(ours.splits, theirs.splits):
        return first
    raise Error(
        f"{source.listing} can be read as {first} or as {second}, and they give different samples.\n"
        f"For the first, {first.reader.how_to_choose}. For the second, {second.reader.how_to_choose}."
    )


def _wrapped_in(source: Source) -> Source:
    """Its one archive, collection or folder. Otherwise the error says what is lacking."""
    listing = source.listing
    forms = (
        f"It reads {', '.join(reader.form for reader in READERS)}, a .txt text, a data set, or a zip or tar of those."
    )
    if listing.is_one_file:
        advice = "Give the folder that holds the IDX files." if "idx" in listing.files[0] else forms
        raise Error(f"{listing} is not a kind of file that cnn-mr reads.\n{advice}")
    if folders.has_classes(listing):
        source.reading.refuse_columns(listing)
    pictured = listing.picture_folders
    files = [*listing.files_ending(*parquet.SUFFIXES, *arrays.SUFFIXES), *filter(archives.is_archive, listing.files)]
    if len(pictured) == 1 and not (files or listing.has_loose_pictures or pictured[0].has_loose_pictures):
        return source.within(pictured[0])
    if files := files or listing.files_ending(*tables.SUFFIXES):
        return source.within(listing.only(source.the_one_of(files)))
    if (pictured or not listing.folders) and (links := folders.lost_folders(listing)):
        target = source.path(links[0]).readlink()
        raise Error(
            f"{listing.shown(links[0])} is a link to {target}, which cannot be found.\nMend the link, or remove it."
        )
    if listing.has_loose_pictures or pictured[1:]:
        raise Error(
            f"{listing if listing.has_loose_pictures else pictured[0]} holds pictures, but no labels.\n"
            "Put them in two or more class folders, list them in a CSV, or label them by --label-pattern."
        )
    if len(pictured or listing.folders) == 1:
        return source.within((pictured or listing.folders)[0])
    raise Error(f"{listing} holds nothing that cnn-mr reads.\n{forms}")
