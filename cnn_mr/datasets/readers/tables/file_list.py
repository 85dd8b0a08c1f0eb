"""A table with a column of picture files, and perhaps columns of labels or texts, and of splits."""

import logging
import re
import unicodedata
from collections import Counter
from pathlib import Path

from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import folders
from cnn_mr.datasets.readers.tables.table import (
    LABEL_NAMES,
    ROW_NUMBER_NAMES,
    SPLIT_NAMES,
    TEXT_NAMES,
    Row,
    Table,
    columns_named,
)
from cnn_mr.datasets.readers.workspace import Workspace
from cnn_mr.datasets.source import DEFAULT_KIND, Picture, Source, class_name, split_named
from cnn_mr.errors import Error

log = logging.getLogger(__name__)


def applies(table: Table) -> bool:
    return any(is_picture(cell) for row in table.head for cell in row.cells)


def read(table: Table, workspace: Workspace, labelled: bool) -> Source:
    files, header, start = _layout(table)
    body = [row for row in table.rows() if row.line >= start and row.cells != header]
    splits = next(iter(columns_named(header, SPLIT_NAMES)), None)
    labels = _label_column(table, header, body, {files, splits}) if labelled else None
    is_text = labels in columns_named(header, TEXT_NAMES)
    width = max(len(header), Counter(len(row.cells) for row in body).most_common(1)[0][0])
    folder = _folder(table, workspace.folder_around(table.path), [_name(row, files) for row in body[:20]])
    found: dict[str, list[Picture]] = {}
    for row in body:
        name, label = _name(row, files), "" if labels is None else class_name(row.at(labels))
        if len(row.cells) > width:
            raise table.error(row.line, f"there are {len(row.cells)} cells, not {width}. Does one need quotes?")
        if not name or (labels is not None and not label):
            raise table.error(
                row.line,
                f"`{name}` has no {'text' if is_text else 'label'}." if name else "the file's name is missing.",
            )
        if "\n" in name + label:
            raise table.error(row.line, "a cell runs over several lines. Is a quote left open?")
        if not (split := "train" if splits is None else split_named(row.at(splits))):
            advice = f"If `{header[splits or 0]}` is not the split, rename that column."
            raise table.error(
                row.line, f"the split should be train, val or test, not `{row.at(splits or 0)}`. {advice}"
            )
        found.setdefault(split, []).append(
            Picture(label, name, str(_path(folder, name)), "texts" if is_text else DEFAULT_KIND)
        )
    return dict(found)


def _layout(table: Table) -> tuple[int, list[str], int]:
    """The column of files, the header if there is one, and the line of the first sample. Above that is a title."""
    votes = Counter(number for row in table.head for number, cell in enumerate(row.cells) if is_picture(cell))
    (files, most), *others = votes.most_common()
    if others and 2 * others[0][1] > most:
        raise Error(f"{table.path} has picture files in columns {files + 1} and {others[0][0] + 1}.\nKeep only one.")
    first = next(number for number, row in enumerate(table.head) if is_picture(row.at(files)))
    # A row that has a sample's label, or a file's ending, is a sample, even if its file is misspelt.
    values = {(number, cell) for row in table.head[first:] for number, cell in enumerate(row.cells)}
    while first and _is_sample(table.head[first - 1], files, values):
        first -= 1
    above = table.head[first - 1].cells if first else []
    is_header = len(above) > 1 or len(table.head[first].cells) == 1
    return files, above if is_header else [], table.head[first].line


def _is_sample(row: Row, files: int, values: set[tuple[int, str]]) -> bool:
    # The first is pandas' default header.
    if row.cells[:2] == ["0", "1"] or columns_named(row.cells, (*LABEL_NAMES, *TEXT_NAMES)):
        return False
    if len(row.cells) > 1 and re.search(r"\w\.[a-zA-Z]{3,4}$", row.at(files)):
        return True
    return any(cell and (number, cell) in values for number, cell in enumerate(row.cells) if number != files)


def _label_column(table: Table, header: list[str], body: list[Row], taken: set[int | None]) -> int | None:
    filled = {number for row in body for number, cell in enumerate(row.cells) if cell} - taken
    by_preference = (["label"], TEXT_NAMES, LABEL_NAMES)
    named = next(filter(None, (columns_named(header, names) for names in by_preference)), [])
    choices = named or sorted(filled - set(columns_named(header, ROW_NUMBER_NAMES)))
    if len(choices) > 1:
        titles = (f"`{header[column]}`" if column < len(header) else f"column {column + 1}" for column in choices[:6])
        names = ", ".join(titles)
        raise Error(f"{table.path} has several columns that could be the label: {names}.\nName one, alone, `label`.")
    if named and len(filled) > 1:
        log.info("The labels are in the column `%s`.", header[named[0]])
    return choices[0] if choices else None


def _name(row: Row, files: int) -> str:
    return row.at(files).replace("\\", "/")


def _path(folder: Path, name: str) -> Path:
    spellings = dict.fromkeys([name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))])
    if len(spellings) > 1:
        return next((folder / spelling for spelling in spellings if _exists(folder / spelling)), folder / name)
    return folder / name


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False


def _folder(table: Table, around: Path, names: list[str]) -> Path:
    """What the names are relative to: the table's folder or, as in Kaggle's downloads, one beside the table."""

    def holds(folder: Path) -> bool:
        return any(_exists(_path(folder, name)) for name in names if name)

    if holds(around):
        return around
    holding = list(filter(holds, folders.entries(around)[1]))
    split = split_named(table.path.stem) or "train"
    holding = [folder for folder in holding if split_named(folder.name) == split] or holding
    if len(holding) > 1:
        raise Error(
            f"{table.path} lists files that are in both {holding[0]} and {holding[1].name}.\n"
            "Write the folder into the names."
        )
    return holding[0] if holding else around
