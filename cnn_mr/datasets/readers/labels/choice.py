"""Finds which of a sheet's columns hold the labels."""

import logging
from collections.abc import Sequence

from cnn_mr.datasets.labels import TAGS, VALUES
from cnn_mr.datasets.readers.labels.numbers import is_number
from cnn_mr.datasets.readers.labels.sheet import (
    LABEL_NAMES,
    MISSING,
    ROW_NUMBER_NAMES,
    SURVEYED,
    TEXT_NAMES,
    Column,
    Sheet,
    counts_up,
    listed,
)
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.source import class_name
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

# What that program adds to the labels that it exports.
_OF_LABEL_STUDIO = {"annotation_id", "annotator", "created_at", "updated_at", "lead_time", "id", "agreement"}


def label_columns(sheet: Sheet, others: Sequence[Column], reading: Reading) -> list[Column]:
    """Among the columns that have no other part to play. There may be none."""
    every = others
    if any(column.title == "annotation_id" for column in others):
        others = [column for column in others if column.title not in _OF_LABEL_STUDIO]
    chosen: list[Column] | None = _by_name(others, reading)
    if not chosen or _may_be_a_class(chosen, others):
        others = [column for column in others if not numbers_rows(column) and any(column.cells)]
        chosen = _by_content(others, reading) if not chosen or _are_one_hot(others) else chosen
    if chosen is None:
        tasks = "" if reading.task else " Several can be --task regression or multi-label."
        raise Error(
            f"{sheet.origin} has several columns that could be the label: {listed(others)}.\n"
            f"Name the right one with --label-column.{tasks}"
        )
    if chosen and reading.needs_labels and (unused := [column for column in every if column not in chosen]):
        log.info("The labels are in %s. Not used: %s.", listed(chosen), listed(unused, 12))
    return chosen


def _by_name(others: Sequence[Column], reading: Reading) -> list[Column]:
    by_title = {column.name: column for column in others}
    if reading.kind in (TAGS, VALUES) and reading.known and by_title.keys() >= set(reading.known):
        return [by_title[name] for name in reading.known]
    preferences = [["label"], () if reading.kind else TEXT_NAMES, LABEL_NAMES]
    if reading.kind == VALUES:  # `y` may come with `x`, and `class` with the real target.
        preferences = [["target"], ["label", "labels"]]
    elif reading.kind == TAGS:
        preferences = [["tag", "tags"], ["label", "labels"], LABEL_NAMES]
    named = next(filter(None, ([column for column in others if column.is_named(names)] for names in preferences)), [])
    if reading.kind == VALUES:
        return named if all(map(_is_numeric, named)) or len(others) == 1 else []
    if len(named) == 1 and named[0].ticks and all(column.ticks for column in others):
        return [] if reading.kind == TAGS else named
    return named if len(named) == 1 or reading.kind == TAGS or all(column.ticks for column in named) else []


def _by_content(others: Sequence[Column], reading: Reading) -> list[Column] | None:
    # A model's classes show their column, unless they are numbers, as any other column's cells may be.
    if reading.kind not in (TAGS, VALUES) and not all(map(is_number, reading.known)):
        known = set(reading.known)
        fitting = [column for column in others if not known.isdisjoint(map(class_name, column.cells[:SURVEYED]))]
        if len(fitting) == 1:
            return fitting
    if len(others) < 2:
        return list(others)
    ticked = [column for column in others if column.is_mostly_ticks]
    if reading.kind == VALUES:
        numeric = list(filter(_is_numeric, others))
        return numeric if len(numeric) in (1, len(others)) else None
    if reading.kind and len(ticked) > 1:
        return ticked
    return list(others) if len(ticked) == len(others) or (reading.kind == TAGS and others[0].title is None) else None


def _may_be_a_class(named: Sequence[Column], others: Sequence[Column]) -> bool:
    """As `Y` or `text` may be, among one-hot columns, and among three or more, `target` too."""
    if len(named) > 1 or not named[0].ticks:
        return False
    return sum(bool(column.ticks) for column in others) > 2 or not named[0].is_named(
        ("label", "labels", "class", "target")
    )


def _are_one_hot(columns: Sequence[Column]) -> bool:
    ticks = [column.ticks or () for column in columns]
    return len(ticks) > 1 and all(ticks) and all(sum(row) == 1 for row in zip(*ticks, strict=True))


def _is_numeric(column: Column) -> bool:
    """For the most part, so that a slip in it is reported as one."""
    cells = [cell for cell in column.cells if cell not in MISSING][:SURVEYED]
    return 2 * sum(map(is_number, cells)) > len(cells)


def numbers_rows(column: Column) -> bool:
    """Its name is not enough: `index` may be a class, `NO` and `NO2` are gases, and `row` may be a target."""
    cells = column.cells[:SURVEYED]
    if column.title is None:
        return len(column.cells) > 20 and counts_up(cells)
    if not column.is_named(ROW_NUMBER_NAMES):
        return False
    if column.is_named(("id", "imageid", "idx", "indexlevel")):
        return counts_up(cells) or not any(column.ticks or ())
    if column.is_named(("", "unnamed")):
        return 2 * len(set(cells)) > len(cells)
    return (
        all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells) and _fill_their_range(list(map(float, cells)))
    )


def _fill_their_range(numbers: Sequence[float]) -> bool:
    """As rows' numbers do even if some rows were removed, or all were shuffled."""
    return numbers == sorted(numbers) or max(numbers) - min(numbers) < len(numbers)
