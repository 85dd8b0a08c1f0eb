"""Makes a table of samples of a `Sheet`: `choice` picks the columns of labels, and `meaning` reads them."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import takewhile

import numpy as np

from cnn_mr.datasets.identities import Identities, identity_of_text
from cnn_mr.datasets.labels import TAGS, TEXTS, VALUES, Targets
from cnn_mr.datasets.readers.labels import choice
from cnn_mr.datasets.readers.labels.meaning import targets_in
from cnn_mr.datasets.readers.labels.pattern import groups_in
from cnn_mr.datasets.readers.labels.sheet import Column, Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Pictures, Samples, Store, split_numbers
from cnn_mr.datasets.source import class_name, split_named
from cnn_mr.errors import Error

log = logging.getLogger(__name__)


def table_of(sheet: Sheet, pictures: Store | Pictures, names: Sequence[str], reading: Reading) -> Samples:
    """Each of the sheet's rows is a picture with that name. All are for training, unless a column says otherwise."""
    matched = _matched(sheet, names, reading.label_pattern) if reading.label_pattern else []
    sheet = replace(sheet, columns=[*sheet.columns, *matched])
    named = list(dict.fromkeys(sheet.called(given, "--label-column") for given in reading.label_column))
    group = sheet.called(reading.group_column, "--group-column") if reading.group_column else None
    split = sheet.split_column(reading)
    others = [column for column in matched or sheet.columns if column not in (sheet.files, group, split, *named)]
    if reading.kind == VALUES:
        named, others = ([part for column in columns for part in column.parts()] for columns in (named, others))
    try:
        columns = named or choice.label_columns(sheet, others, reading) or _folders(names, reading)
        targets = targets_in(sheet, columns, reading) if columns else Targets.none(len(names))
    except Error:
        if reading.needs_labels or named:
            raise
        columns, targets = [], Targets.none(len(names))
    if columns and reading.needs_labels and None in targets.distinct:
        row = list(targets).index(None)
        raise sheet.error(row, f"`{names[row]}` has no {'text' if targets.kind == TEXTS else 'label'}.")
    samples = Samples.of(pictures, targets, names)
    return replace(
        samples,
        groups=_groups(group) if group else samples.groups,
        splits=split_numbers(_splits(sheet, split)) if split else samples.splits,
    )


def split_by_folders(samples: Samples) -> Samples:
    """If it has one split, and its pictures lie in a training folder and another. A class is no split."""
    folders = [tuple(name.split("/")[:-1]) for name in samples.names]
    levels = zip(*set(folders), strict=False)
    shared, named = len(list(takewhile(lambda level: len(set(level)) == 1, levels))), cache(split_named)
    found = [
        next(filter(None, (named(part) for part in parts[shared:] if class_name(part) != label)), None)
        for parts, label in zip(folders, samples.targets, strict=True)
    ]
    return replace(samples, splits=split_numbers(found)) if "train" in found and not samples.splits.any() else samples


def for_the_task(samples: Samples, source: Source) -> Samples:
    """Of a source that has only classes. Their names may be tags or numbers, if the user says so."""
    source.reading.refuse_columns(source.listing)
    if source.reading.kind not in (TAGS, VALUES):
        return samples
    classes, column = samples.targets.numbers, Column(None, 1, lambda: samples.targets.distinct)
    sheet = Sheet(source.listing, [column], lambda number: samples.pictures.shown(int(np.argmax(classes == number))))
    return replace(samples, targets=targets_in(sheet, [column], source.reading)[classes])


def _matched(sheet: Sheet, names: Sequence[str], pattern: str) -> list[Column]:
    """A column for each of the pattern's brackets."""
    rows = groups_in(names, pattern, sheet.origin)
    if None in rows:
        raise sheet.error(row := rows.index(None), f"--label-pattern does not match `{names[row]}`.")
    titles = {number: title for title, number in re.compile(pattern).groupindex.items()}
    before = max((column.number for column in sheet.columns), default=0)
    columns = enumerate(zip(*rows, strict=True), 1)
    return [Column(titles.get(number), before + number, partial(list, cells)) for number, cells in columns]


def _folders(names: Sequence[str], reading: Reading) -> list[Column]:
    """A list with no other column may still say which class folder each picture is in."""
    folders = [name.rpartition("/")[0].rpartition("/")[2] for name in names]
    found = set(folders)
    if len(found) < 2 or found & {"", "."} or all(map(split_named, found)):
        return []
    if reading.needs_labels:
        log.warning("No column has labels, so the classes are the pictures' folders, such as `%s`.", folders[0])
    elif found.isdisjoint(reading.known):
        return []
    return [Column(None, 1, lambda: folders)]


def _splits(sheet: Sheet, column: Column) -> list[str | None]:
    splits = list(map(cache(split_named), column.cells))
    if None in splits:
        row, advice = splits.index(None), f"If {column} is not the split, rename that column."
        raise sheet.error(row, f"the split should be train, val or test, not `{column.cells[row]}`. {advice}")
    return splits


def _groups(column: Column) -> Identities:
    """A spreadsheet or pandas may write the patient 7 as 7.0."""
    names = {cell: re.sub(r"^(\d+)\.0+$", r"\1", class_name(cell)) for cell in set(column.cells)}
    identities = {cell: identity_of_text(name) for cell, name in names.items()} | {"": 0}
    if empty := column.cells.count(""):
        log.warning("%s is empty for %s pictures, so each of those counts as a group.", column, f"{empty:,}")
    return np.fromiter(map(identities.__getitem__, column.cells), np.uint64)
