"""Readers turn a listing into a table of samples. A new form of source is one module, and one line in `READERS`."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnn_mr.datasets.readers import archives, arrays, cifar, folders, idx, names, parquet, prepared, tables
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import DEFAULT_KIND
from cnn_mr.errors import Error

log = logging.getLogger(__name__)


class Reader(NamedTuple):
    """`find` gives the files or folders that have its `form`, if any do, and `read` makes their table."""

    form: str
    find: Callable[[Source], Sequence[Any]]
    read: Callable[[Source, Any], Samples]
    how_to_choose: str = "give that file as the source"


CLASS_FOLDERS = Reader("class folders", folders.find, folders.read, "pass --label-pattern '([^/]+)/[^/]+$'")
READERS = [
    CLASS_FOLDERS,
    Reader("a data set", prepared.find, prepared.read, "move the other files away"),
    Reader("IDX files", idx.find, idx.read, "move the other files away"),
    Reader("CIFAR files", cifar.find, cifar.read, "move the other files away"),
    Reader("pictures with --label-pattern", names.find, names.read, "move the other files away"),
    Reader("a CSV or TSV", tables.find, tables.read),
    Reader("Parquet", parquet.find, parquet.read),
    Reader(".npz or HDF5", arrays.find, arrays.read),
]
COLLECTIONS = (*tables.SUFFIXES, *parquet.SUFFIXES, *arrays.SUFFIXES)


class _Claim(NamedTuple):
    reader: Reader
    found: object
    samples: Samples

    def __str__(self) -> str:
        return f"{self.reader.form} ({self.found})"


def read(source: Source) -> Samples:
    """All readers are asked. If none knows the listing, it may only wrap the source."""
    source, claims, refusal = archives.opened(source), list[_Claim](), None
    for reader in READERS:
        try:
            if found := reader.find(source):
                claims.append(_Claim(reader, found[0], reader.read(source, found)))
        except Error as error:
            if reader is not CLASS_FOLDERS:
                raise _with_alternative(error, claims) from error
            refusal = error  # Folders that are no classes do not matter to a list of their pictures.
    if not claims:
        if refusal:
            raise refusal
        return read(_wrapped_in(source))
    samples = _settled(source, claims).samples
    for note in samples.notes:
        log.warning("%s", note)
    return samples


def _settled(source: Source, claims: Sequence[_Claim]) -> _Claim:
    """The reading that accounts for the pictures and labels of every other. One with a single label says nothing."""
    claims = [claim for claim in claims if len(claim.samples.targets.distinct) > 1] or claims
    for claim in claims:
        if all(_accounts_for(claim.samples, other.samples) for other in claims if other is not claim):
            if len(claims) > 1:
                log.info("Reading %s as %s.", source.listing, claim)
            return claim
    first, second = claims[:2]
    raise Error(
        f"{source.listing} can be read as {first} or as {second}, and they give different samples.\n"
        f"For the first, {first.reader.how_to_choose}. For the second, {second.reader.how_to_choose}."
    )


def _accounts_for(samples: Samples, other: Samples) -> bool:
    """Either they sort the pictures that both have alike, or the other's classes are a guess that it overrules.

    For that it must label most of those classes' pictures, and with other names.
    """
    ours, theirs = ({table.pictures.shown(row): row for row in range(len(table))} for table in (samples, other))
    shared = np.array([(row, theirs[picture]) for picture, row in ours.items() if picture in theirs])
    if not len(shared):  # The same images may be there in two formats.
        return list(samples.targets) == list(other.targets) and np.array_equal(samples.splits, other.splits)
    given, others = samples.targets[shared[:, 0]], other.targets[shared[:, 1]]
    pairs = set(zip(given, others, strict=True))
    are_renamed = len(pairs) == len(given.distinct) == len(others.distinct)
    if (are_renamed and given.kind == others.kind == DEFAULT_KIND) or all(a == b for a, b in pairs):
        return True
    if not other.is_guessed or set(samples.targets.distinct) & set(other.targets.distinct):
        return False
    touched = np.isin(other.targets.numbers, other.targets.numbers[shared[:, 1]])
    return 2 * len(shared) > touched.sum() and (not samples.is_guessed or len(others.distinct) == 1)


def _with_alternative(error: Error, claims: Sequence[_Claim]) -> Error:
    others = (f"\nTo read {claim} instead, {claim.reader.how_to_choose}." for claim in claims)
    return Error(f"{error}{''.join(others)}")


def _wrapped_in(source: Source) -> Source:
    """Its one archive, collection or folder. Otherwise the error says what is lacking."""
    listing = source.listing
    forms = f"It reads {', '.join(reader.form for reader in READERS)}, a .txt text, or a zip or tar of those."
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
