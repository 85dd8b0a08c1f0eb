"""Turns the label columns' cells into one label for each sample: a class, a text, tags or values."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cnn_mr.datasets.labels import TAGS, TEXTS, VALUES, Numbers, Tags, Targets
from cnn_mr.datasets.readers.labels import numbers, tags, ticks
from cnn_mr.datasets.readers.labels.limits import check_columns
from cnn_mr.datasets.readers.labels.other_tasks import require_classes
from cnn_mr.datasets.readers.labels.sheet import LABEL_NAMES, MAYBE_MISSING, MISSING, TEXT_NAMES, Column, Sheet
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.source import DEFAULT_KIND, class_name
from cnn_mr.errors import Error


def targets_in(sheet: Sheet, columns: Sequence[Column], reading: Reading) -> Targets:
    """A row that has no label gets None."""
    check_columns(sheet, columns, reading.kind == TAGS)
    if reading.kind == TAGS:
        return _tags(sheet, columns, reading)
    if reading.kind == VALUES:
        return Targets.of(VALUES, _values(sheet, columns, reading))
    if len(columns) > 1:
        return Targets.of(DEFAULT_KIND, ticks.one_hot(sheet, columns, _names_of(sheet, columns, reading)))
    [column] = columns
    if column.has_lists:
        advice = "Pass --task multi-label for tags, or --task regression for numbers."
        raise Error(f"{sheet.origin} has lists of labels in {column}.\n{advice}")
    kind = TEXTS if not reading.kind and column.is_named(TEXT_NAMES) else DEFAULT_KIND
    cells = Targets.of(kind, column.cells)
    missing = {""} if kind == TEXTS else MISSING.difference(reading.known, MAYBE_MISSING if reading.kind else ())
    names = map(class_name, cells.distinct)
    targets = Targets.of(kind, (None if name in missing else name for name in names))[cells.numbers]
    if not (reading.kind or reading.known or kind == TEXTS):
        require_classes(sheet.origin, column, sorted(filter(None, targets.distinct)))
    return targets


def _names_of(sheet: Sheet, columns: Sequence[Column], reading: Reading) -> list[str]:
    """With no header, they are numbered from 0, as classes are. Another split's may differ in case."""
    names = [str(number) if column.title is None else column.name for number, column in enumerate(columns)]
    exact = set(reading.known)
    known = {name.casefold(): name for name in sorted(exact.difference(names))}
    names = [name if name in exact else known.get(name.casefold(), name) for name in names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Error(f"{sheet.origin} has two label columns called `{repeated[0]}`.\nRename one.")
    return names


def _tags(sheet: Sheet, columns: Sequence[Column], reading: Reading) -> Targets:
    if _are_for_a_tag_each(columns):
        names = _names_of(sheet, columns, reading)
        return replace(Targets.of(TAGS, ticks.tags(sheet, columns, names)), tag_columns=tuple(names))
    if len(columns) > 1:  # As in label_1, label_2: a tag in each.
        rows = zip(*(map(class_name, column.cells) for column in columns), strict=True)
        return Targets.of(TAGS, (Tags(set(row) - MISSING) for row in rows))
    [column] = columns
    if column.has_lists:
        lists = zip(column.cells, column.lists, strict=True)
        found = {cell: list(filter(None, map(class_name, row))) for cell, row in lists}
    else:
        found = tags.separated(set(column.cells), reading.known, reading.tags_have_spaces)
    return Targets.of(TAGS, map(tags.meanings(found).__getitem__, column.cells))


def _are_for_a_tag_each(columns: Sequence[Column]) -> bool:
    are_ticks = all(column.is_mostly_ticks for column in columns)
    if len(columns) > 1:
        return are_ticks or any(column.title and any(column.ticks or ()) for column in columns)
    return are_ticks and columns[0].title is not None and not columns[0].is_named((*LABEL_NAMES, "tag", "tags"))


def _values(sheet: Sheet, columns: Sequence[Column], reading: Reading) -> Iterable[Numbers | None]:
    names = tuple(_names_of(sheet, columns, reading))
    if len(columns) == len(reading.known) and (len(columns) == 1 or columns[0].title is None):
        names = tuple(reading.known)
    elif len(columns) == 1 and columns[0].title is None:
        names = ("value",)
    cells = (cell for column in columns for cell in column.cells if cell not in MISSING)
    try:
        found = numbers.numbers_of(cells, sheet.decimal_commas)
    except numbers.Unclear as error:
        row = min(column.cells.index(error.cell) for column in columns if error.cell in column.cells)
        raise sheet.error(row, str(error)) from error
    rows = zip(*(column.cells for column in columns), strict=True)
    return (Numbers(names, tuple(map(found.__getitem__, row))) if MISSING.isdisjoint(row) else None for row in rows)
