"""Turns the label columns' cells into one label for each sample: a class, a text, tags or values."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from cnn_mr.datasets.labels import TAGS, TEXTS, VALUES, Numbers, Tags, Targets
from cnn_mr.datasets.readers.labels import numbers, tags
from cnn_mr.datasets.readers.labels.limits import check_columns
from cnn_mr.datasets.readers.labels.sheet import LABEL_NAMES, TEXT_NAMES, Column, Sheet, listed, tick_in
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.source import DEFAULT_KIND, class_name, words
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

# Fewer different whole numbers than this pass for classes.
MANY_NUMBERS = 20
_CLASS_WORDS = {*LABEL_NAMES, "id", "idx", "index", "code"} - {"target"}


def targets_in(sheet: Sheet, columns: Sequence[Column], reading: Reading) -> Targets:
    """Only a class or a text can be missing."""
    check_columns(sheet, columns, reading.kind == TAGS)
    if reading.kind == TAGS:
        return Targets.of(TAGS, map(Tags, _tags(sheet, columns, reading)))
    if reading.kind == VALUES:
        return Targets.of(VALUES, _values(sheet, columns, reading))
    if len(columns) > 1:
        return Targets.of(DEFAULT_KIND, _one_hot(sheet, columns))
    [column] = columns
    if column.has_lists:
        raise Error(f"{sheet.origin} has lists of labels in {column}.\nPass --task multi-label.")
    kind = TEXTS if not reading.kind and column.is_named(TEXT_NAMES) else DEFAULT_KIND
    cells = Targets.of(kind, column.cells)
    targets = Targets.of(kind, (class_name(cell) or None for cell in cells.distinct))[cells.numbers]
    if not (reading.kind or reading.known or kind == TEXTS):
        _warn_if_no_classes(column, sorted(filter(None, targets.distinct)))
    return targets


def _names_of(sheet: Sheet, columns: Sequence[Column]) -> list[str]:
    """With no header, they are numbered from 0, as classes are."""
    names = [str(number) if column.title is None else column.name for number, column in enumerate(columns)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Error(f"{sheet.origin} has two label columns called `{repeated[0]}`.\nRename one.")
    return names


def _ticked(sheet: Sheet, columns: Sequence[Column]) -> list[list[str]]:
    if column := next((column for column in columns if not column.ticks), None):
        row = next(row for row, cell in enumerate(column.cells) if tick_in(cell) not in (0, 1))
        raise sheet.error(row, f"{column} should be 0 or 1, not `{column.cells[row][:40]}`.")
    names, rows = _names_of(sheet, columns), zip(*(column.ticks or () for column in columns), strict=True)
    return [[name for name, is_set in zip(names, row, strict=True) if is_set] for row in rows]


def _one_hot(sheet: Sheet, columns: Sequence[Column]) -> list[str]:
    if not all(column.is_mostly_ticks for column in columns):
        raise Error(
            f"{sheet.origin} has several labels for an image ({listed(columns)}), and they are not one-hot.\n"
            "Pass --task regression for numbers, or --task multi-label for tags."
        )
    ticked = _ticked(sheet, columns)
    for row, names in enumerate(ticked):
        if len(names) != 1:
            advice = "If they are tags, pass --task multi-label."
            raise sheet.error(row, f"{len(names)} columns are set, so they are not one-hot.\n{advice}")
    return [name for [name] in ticked]


def _tags(sheet: Sheet, columns: Sequence[Column], reading: Reading) -> Iterable[Iterable[str]]:
    first, are_ticked = columns[0], all(column.is_mostly_ticks for column in columns)
    if len(columns) > 1:
        if are_ticked or any(column.title and any(column.ticks or ()) for column in columns):
            return _ticked(sheet, columns)
        # As in label_1, label_2: a tag in each.
        return (filter(None, map(class_name, row)) for row in zip(*(column.cells for column in columns), strict=True))
    if are_ticked and first.title is not None and not first.is_named((*LABEL_NAMES, "tag", "tags")):
        return _ticked(sheet, columns)
    if first.has_lists:
        found = {
            cell: list(filter(None, map(class_name, row))) for cell, row in zip(first.cells, first.lists, strict=True)
        }
    else:
        found = tags.separated(set(first.cells), reading.known)
    return map(tags.by_position(found).__getitem__, first.cells)


def _values(sheet: Sheet, columns: Sequence[Column], reading: Reading) -> Iterable[Numbers]:
    names = tuple(_names_of(sheet, columns))
    if len(columns) == len(reading.known) and (len(columns) == 1 or columns[0].title is None):
        names = tuple(reading.known)
    elif len(columns) == 1 and columns[0].title is None:
        names = ("value",)
    try:
        found = numbers.numbers_of((cell for column in columns for cell in column.cells), sheet.decimal_commas)
    except numbers.Unclear as error:
        row = min(column.cells.index(error.cell) for column in columns if error.cell in column.cells)
        raise sheet.error(row, str(error)) from error
    rows = zip(*(column.cells for column in columns), strict=True)
    return (Numbers(names, tuple(map(found.__getitem__, row))) for row in rows)


def _warn_if_no_classes(column: Column, labels: Sequence[str]) -> None:
    taken = f"The labels, such as `%s`, look like %s, but are taken for {len(labels):,} classes. If so, pass --task %s."
    if labels and all(map(numbers.is_number, labels)):
        with suppress(numbers.Unclear):
            if _are_quantities(column, list(numbers.numbers_of(labels, decimal_commas=True).values())):
                log.warning(taken, labels[len(labels) // 2], "quantities", "regression")
    elif tags.look_like_tags(labels, column.is_named(["tags"])):
        log.warning(taken, max(labels, key=len)[:60], "sets of tags", "multi-label")


def _are_quantities(column: Column, values: Sequence[float]) -> bool:
    """Classes are numbered without gaps, each has several samples, and their column says what it is."""
    if not all(value.is_integer() for value in values):
        return True
    has_gaps, are_rare = max(values) - min(values) > 1.5 * len(values), len(column.cells) < 3 * len(values)
    is_otherwise_named = bool(column.title) and _CLASS_WORDS.isdisjoint(words(column.name))
    return len(values) >= MANY_NUMBERS and (has_gaps or are_rare or is_otherwise_named)
