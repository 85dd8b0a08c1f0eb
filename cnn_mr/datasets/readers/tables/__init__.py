"""Reads tables, which either list pictures or hold pixels."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.masks.regions import Mask, MaskFile
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import annotations, folders, parquet_file
from cnn_mr.datasets.readers.labels.sheet import left_out
from cnn_mr.datasets.readers.masks import legends
from cnn_mr.datasets.readers.tables import beside_folders, pixel_rows, several
from cnn_mr.datasets.readers.tables.delimited import DelimitedText
from cnn_mr.datasets.readers.tables.file_list import paths_of
from cnn_mr.datasets.readers.tables.finder import holds_lists
from cnn_mr.datasets.readers.tables.found import DELIMITED, Found, finder_for, tables_in
from cnn_mr.datasets.readers.tables.found import SUFFIXES as SUFFIXES
from cnn_mr.datasets.readers.tables.layout import layout_of
from cnn_mr.datasets.readers.tables.rivals import label_candidates
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import split_named, words
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

_UNREAD = (".csv.gz", ".tsv.gz", ".csv.zip", ".xls", ".ods", ".numbers")
# Files that are often something else than a table.
_UNSURE = (".txt", ".json", *parquet_file.SUFFIXES)
_NO_LIST = re.compile(r"^~\$|licen[cs]e|submission|class_?dict|label_?colou?rs")


def find(source: Source) -> list[Found]:
    """Those at the top, and one folder down those of splits, or else all. Parquet alone has its own reader."""
    listing = source.listing
    has_pictures = listing.has_loose_pictures or bool(listing.picture_folders)
    if not has_pictures and any(path.lower().endswith(parquet_file.SUFFIXES) for path in listing.walk()):
        return []
    if listing.is_one_file:
        return [found for name in listing.files_ending(*SUFFIXES) for found in tables_in(source, name)]
    if not has_pictures:
        return _found(source, [name for name in _names_in(listing) if not name.lower().endswith(_UNSURE)])
    if source.reading.label_pattern:
        return []
    unread = list(filter(_speaks_of_labels, listing.files_ending(*_UNREAD)))
    if unread and not listing.files_ending(*DELIMITED, ".xlsx"):
        advice = f"Save it as CSV or .xlsx. If class folders have the labels, {folders.TO_USE_THE_FOLDERS}."
        raise Error(f"{listing.shown(unread[0])} is a kind of table that cnn-mr does not read.\n{advice}")
    below = list(_paths_below(listing))
    if not (top := _found(source, _names_in(listing))):
        return _found(source, below)
    return top + _found(source, [path for path in below if split_named(path) or "split" in path.lower()])


def _paths_below(listing: Listing) -> Iterator[str]:
    """In a folder with no pictures, such as a run's, only a file's name can show it to be a list."""
    pictured, wrapper = set(listing.picture_folders), folders.wrapped(listing)
    for folder in listing.folders:
        names = [] if folder is wrapper else _names_in(folder)
        if not (holds_lists(folder) or folder in pictured):
            names = list(filter(_speaks_of_labels, names))
        if split_named(folder.name) and not names:
            containers = (inner for inner in folder.folders if annotations.is_container(inner.name))
            names = [f"{inner.name}/{name}" for inner in containers for name in _names_in(inner)]
        yield from (f"{folder.name}/{name}" for name in names)


def _speaks_of_labels(path: str) -> bool:
    return bool(split_named(path)) or not {"labels", "metadata", "classes", "annotations"}.isdisjoint(words(path))


def _names_in(folder: Listing) -> list[str]:
    """Not a picture's own notes, a licence, a competition's sample answers, the colours of masks or Excel's lock."""
    names = [name for name in folder.files_ending(*SUFFIXES) if not _NO_LIST.search(name.lower())]
    # Only many files can be those of each picture, and the pictures take long to go through.
    pictures = _around(folder).pictures() if len(names) > 3 else ()
    stems = {os.path.splitext(path.rpartition("/")[2])[0] for path in pictures}
    return [name for name in names if os.path.splitext(name)[0] not in stems]


def _around(folder: Listing) -> Listing:
    return (holds_lists(folder) and folder.parent) or folder


def _found(source: Source, paths: Sequence[str]) -> list[Found]:
    """A file that cannot be opened does not matter if the labels are as likely to be elsewhere."""
    found, has_classes = list[Found](), bool(folders.find(folders.innermost(source)))
    for path in paths:
        try:
            if not (path.lower().endswith(".txt") and _is_prose(source, path)):
                found += tables_in(source, path)
        except Error as error:
            if not (has_classes or path.lower().endswith(_UNSURE)):
                raise
            if _speaks_of_labels(path) and not path.lower().endswith(".json"):
                way_on = f"\nTo read the class folders instead, {folders.TO_USE_THE_FOLDERS}." if has_classes else ""
                raise Error(f"{error}{way_on}") from error
    return [one for one in found if not (one.file_list and one.file_list.are_predictions)] or found


def read(source: Source, tables: Sequence[Found]) -> Samples:
    listing, inner = source.listing, folders.innermost(source)
    if masked := [found for found in tables if found.masks(source.reading)]:
        masked = [found for found in masked if not found.has_runs(source.reading)] or masked
        bare = [found for found in tables if found.file_list and not label_candidates(found.file_list, source.reading)]
        samples = several.joined(source, tables := list({str(found): found for found in masked + bare}.values()))
    else:
        samples = beside_folders.read(source, inner, tables) if folders.find(inner) else several.joined(source, tables)
    if listing.is_one_file:
        return samples
    others = set(filterfalse(legends.is_legend, listing.files_ending(*DELIMITED))) - {found.path for found in tables}
    regions = (region for mask in samples.targets.distinct if isinstance(mask, Mask) for region in mask.regions)
    used = {*paths_of(samples), *(os.path.abspath(file.shown) for file in regions if isinstance(file, MaskFile))}
    unused = [path for path in listing.pictures() if os.path.abspath(listing.shown(path)) not in used]
    notes = [
        *samples.notes,
        *left_out(sorted(others), "table", "with no samples"),
        *left_out(unused, "picture", "with no label"),
    ]
    return replace(samples, notes=notes)


def is_prose(source: Source) -> bool:
    """A .txt file may hold a table, or a text to learn the language of."""
    listing = source.listing
    return bool(listing.is_one_file and listing.files_ending(".txt") and _is_prose(source, listing.files[0]))


def _is_prose(source: Source, path: str) -> bool:
    try:
        table = DelimitedText(source.path(path), source.reading.encoding)
        lines = [" ".join(row.cells).split() for row in table.head]
    except Error:
        return True
    if pixel_rows.applies(table) or 4 * sum(any(map(is_picture, line)) for line in lines) > len(lines):
        return False
    # Only where lines begin as ids do is it worth a search for their pictures.
    has_ids = 2 * len({line[0] for line in lines if line and re.search("[0-9]", line[0])}) > len(lines)
    return not (has_ids and layout_of(table, finder_for(source.listing, path), source.reading))
