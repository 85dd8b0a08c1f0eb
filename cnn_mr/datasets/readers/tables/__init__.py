"""Reads tables, which either list pictures or hold pixels. A new format of table is one entry in `LOADERS`."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import folders, parquet
from cnn_mr.datasets.readers.encodings import note_if_guessed
from cnn_mr.datasets.readers.labels.numbers import is_number as is_number
from cnn_mr.datasets.readers.labels.sheet import LABEL_NAMES as LABEL_NAMES
from cnn_mr.datasets.readers.labels.sheet import TEXT_NAMES as TEXT_NAMES
from cnn_mr.datasets.readers.labels.sheet import columns_named as columns_named
from cnn_mr.datasets.readers.tables import beside_folders, file_list, pixel_rows
from cnn_mr.datasets.readers.tables.delimited import DelimitedText
from cnn_mr.datasets.readers.tables.file_list import Found
from cnn_mr.datasets.readers.tables.finder import Finder
from cnn_mr.datasets.readers.tables.layout import Layout as Layout
from cnn_mr.datasets.readers.tables.layout import layout_of
from cnn_mr.datasets.readers.tables.table import Table as Table
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import split_named
from cnn_mr.datasets.source import words as words
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".tab", ".lst")
LOADERS = dict.fromkeys((*SUFFIXES, ".txt"), DelimitedText)


def find(source: Source) -> list[Found]:
    listing, reading = source.listing, source.reading
    if listing.is_one_file:
        return [found for name in listing.files_ending(*LOADERS) if (found := _opened(source, name))]
    has_pictures = listing.has_loose_pictures or bool(listing.picture_folders)
    if reading.label_pattern and has_pictures:
        return []
    if not has_pictures and parquet.find(source):  # A list beside Parquet files can only describe their rows.
        return []
    paths = listing.files_ending(*SUFFIXES)
    if has_pictures and not paths:
        texts = (name for name in listing.files_ending(".txt") if "license" not in name.lower())
        paths = [name for name in texts if not is_prose(source.within(listing.only(name)))]
    splits = (folder for folder in listing.picture_folders if split_named(folder.name))
    paths = paths or [f"{folder.name}/metadata.csv" for folder in splits if "metadata.csv" in folder.files]
    # A competition's sample answers are no labels.
    paths = [path for path in paths if "submission" not in path.lower()]
    is_wanted = reading.column_flags or reading.kind in (TAGS, VALUES) or not beside_folders.has_named_classes(listing)
    opened = _opened if is_wanted else _with_other_labels
    return [found for path in paths if (found := opened(source, path))]


def read(source: Source, tables: Sequence[Found]) -> Samples:
    """One table, or one for each split. A competition's test list has no labels, and is left out."""
    by_split = {split_named(found.path): found for found in tables}
    if len(by_split) < len(tables) or None in by_split or "train" not in by_split:
        source.the_one_of([found.path for found in tables])
        by_split = {"train": tables[0]}
    samples = _samples(source, by_split.pop("train"))
    parts = [samples]
    for split, found in by_split.items():
        try:
            part = _samples(source._replace(reading=source.reading.beside(samples.targets, str(split))), found)
        except Error as error:
            log.warning("Leaving out the %s split: %s", split, source.workspace.first_line(error))
            continue
        if part.targets.has_labels:
            parts.append(part.as_split(str(split)))
        else:
            log.warning("Leaving out %s, which has no labels.", found.path)
    others = {*source.listing.files_ending(*SUFFIXES)} - {found.path for found in tables}
    notes = list(folders.left_out(sorted(others), "table", "with no samples"))
    return replace(Samples.joined(parts), notes=notes)


def is_prose(source: Source) -> bool:
    """A .txt file may hold a table, or a text to learn the language of."""
    if not (source.listing.is_one_file and source.listing.files_ending(".txt")):
        return False
    try:
        table = DelimitedText(source.path(source.listing.files[0]), source.reading.encoding)
        lines = [" ".join(row.cells).split() for row in table.head]
    except Error:
        return True
    if pixel_rows.applies(table) or 4 * sum(any(map(is_picture, line)) for line in lines) > len(lines):
        return False
    # Only where lines begin as ids do is it worth a search for their pictures.
    has_ids = 2 * len({line[0] for line in lines if line and re.search("[0-9]", line[0])}) > len(lines)
    return not (has_ids and layout_of(table, Finder(source.listing), source.reading))


def _opened(source: Source, path: str) -> Found | None:
    """None if it holds no samples. That is an error if the user has named it."""
    listing, reading, (folder, _, name) = source.listing, source.reading, path.rpartition("/")
    around = next((inner for inner in listing.folders if inner.name == folder), listing)
    table = LOADERS[PurePosixPath(name).suffix.lower()](source.path(path), reading.encoding)
    finder = Finder(listing if listing.is_one_file else around.only(name))
    if pixel_rows.applies(table):
        # Many numbers are labels, and not pixels, if the pictures that the table names are there.
        is_possible = reading.file_column or pixel_rows.may_name_pictures(table)
        layout = layout_of(table, finder, reading) if is_possible else None
        is_found = layout and any(finder.knows(row.at(layout.files)) for row in table.head)
        return Found(path, table, finder, layout if is_found or reading.file_column else None)
    if table.head and (layout := layout_of(table, finder, reading)):
        return Found(path, table, finder, layout)
    if not listing.is_one_file:
        return None
    if not table.head:
        raise Error(f"{listing} is empty.")
    raise Error(
        f"{listing} has neither rows of pixels nor a column of picture files, such as cats/1.jpg.\n"
        "Ids without an extension will do, if their pictures lie in the same folder or below it."
    )


def _with_other_labels(source: Source, path: str) -> Found | None:
    """Beside class folders, a file that is no table does not matter."""
    with suppress(Error):
        found = _opened(source, path)
        return found if found and beside_folders.has_other_labels(found) else None
    return None


def _samples(source: Source, found: Found) -> Samples:
    _, table, finder, layout = found
    note_if_guessed(table.path, table.encoding, source.reading.encoding)
    if layout:
        return file_list.read(table, layout, finder, source.reading)
    return pixel_rows.read(table, source.listing.shown(found.path), source)
