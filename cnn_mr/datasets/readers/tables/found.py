"""Opens a source's tables. A new format of table is one entry in `_LOADERS`."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cnn_mr.datasets.listing import Listing
from cnn_mr.datasets.readers import annotations, parquet_file
from cnn_mr.datasets.readers.encodings import note_if_guessed
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.tables import mask_list, pixel_rows, records, workbook
from cnn_mr.datasets.readers.tables.delimited import DelimitedText
from cnn_mr.datasets.readers.tables.file_list import FileList
from cnn_mr.datasets.readers.tables.finder import Finder
from cnn_mr.datasets.readers.tables.layout import layout_of
from cnn_mr.datasets.readers.tables.mask_columns import MaskColumn, column_of
from cnn_mr.datasets.readers.tables.table import Table
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import split_named
from cnn_mr.errors import Error

DELIMITED = (".csv", ".tsv", ".tab", ".lst")
Loader = Callable[[Source, str], Sequence[Table]]


def _text(source: Source, path: str) -> list[Table]:
    return [DelimitedText(source.path(path), source.reading.encoding)]


def _json(source: Source, path: str) -> list[Table]:
    return [records.of_json(source.path(path), source.reading.encoding)]


def _workbook(source: Source, path: str) -> Sequence[Table]:
    return workbook.sheets_of(source.path(path))


def _parquet(source: Source, path: str) -> list[Table]:
    file = parquet_file.ParquetFile(source.listing, path)
    return [records.Records(Path(file.shown), *file.as_list())]


_LOADERS: dict[str, Loader] = {
    **dict.fromkeys((*DELIMITED, ".txt"), _text),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json),
    **dict.fromkeys((".xlsx", ".xlsm"), _workbook),
    **dict.fromkeys(parquet_file.SUFFIXES, _parquet),
}
SUFFIXES = tuple(_LOADERS)


class Found(NamedTuple):
    """`path` is the file's within the source. A table that is no `file_list` holds pixels."""

    path: str
    table: Table
    file_list: FileList | None

    def __str__(self) -> str:
        return f"{self.path} (sheet `{self.table.title}`)" if self.table.title else self.path

    @property
    def split(self) -> str | None:
        """The one that its name, its folder's or its sheet's speaks of."""
        return split_named(self.table.title) or split_named(self.path)

    def masks(self, reading: Reading) -> MaskColumn | None:
        return column_of(self.file_list.sheet, reading) if self.file_list else None

    def has_runs(self, reading: Reading) -> bool:
        return bool((masks := self.masks(reading)) and masks.has_runs)

    def samples(self, source: Source) -> Samples:
        table, reading = self.table, source.reading
        if self.file_list and (masks := self.masks(reading)):
            return mask_list.read(self.file_list, masks, source)
        if self.file_list:
            samples = self.file_list.samples(reading)
        else:
            samples = pixel_rows.read(table, source.listing.shown(self.path), source)
        texts = chain(map(str, samples.targets.distinct), filter(None, samples.names))
        note_if_guessed(table.path, table.encoding, reading.encoding, texts)
        return samples


def tables_in(source: Source, path: str) -> list[Found]:
    """Those of the file that hold samples. None at all is an error if the user has named it."""
    listing, tables = source.listing, _LOADERS[PurePosixPath(path).suffix.lower()](source, path)
    found = [one for table in tables if (one := opened(source, path, table, finder_for(listing, path, table.title)))]
    if not found and listing.is_one_file:
        annotations.refuse_if_any(listing)
        raise not_samples(listing, tables)
    return found


def finder_for(listing: Listing, path: str, sheet: str = "") -> Finder:
    *folders, last = path.split("/")
    for name in folders:
        listing = next(folder for folder in listing.folders if folder.name == name)
    is_apart = bool(folders) and not (listing.has_loose_pictures or listing.picture_folders)
    return Finder(listing if listing.is_one_file else listing.only(last), sheet, is_apart)


def opened(source: Source, path: str, table: Table, finder: Finder) -> Found | None:
    reading = source.reading
    if pixel_rows.applies(table):
        # Many numbers are labels, and not pixels, if the pictures that the table names are there.
        is_possible = reading.file_column or pixel_rows.may_name_pictures(table)
        layout = layout_of(table, finder, reading) if is_possible else None
        is_list = layout and (reading.file_column or any(finder.knows(row.at(layout.files)) for row in table.head))
        return Found(path, table, FileList(table, finder, layout) if layout and is_list else None)
    if len(table.head) > bool(table.header) and (layout := layout_of(table, finder, reading)):
        return Found(path, table, FileList(table, finder, layout))
    return None


def not_samples(origin: object, tables: Sequence[Table]) -> Error:
    if not (str(origin).lower().endswith(".json") or any(table.head for table in tables)):
        return Error(f"{origin} is empty.")
    return Error(
        f"{origin} has neither rows of pixels nor a column of picture files, such as cats/1.jpg.\n"
        "Ids without an extension will do, if their pictures lie in the same folder or below it."
    )
