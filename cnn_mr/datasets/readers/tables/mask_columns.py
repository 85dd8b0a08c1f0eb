"""Finds a list's column of masks, which has their files or their run lengths."""

import re
from collections.abc import Iterable, Sequence
from itertools import filterfalse, islice
from typing import NamedTuple

from cnn_mr.datasets.labels import MASKS
from cnn_mr.datasets.pixels import is_picture
from cnn_mr.datasets.readers import annotations
from cnn_mr.datasets.readers.labels.limits import MAX_CELL
from cnn_mr.datasets.readers.labels.sheet import LABEL_NAMES, MISSING, SURVEYED, Column, Sheet, columns_named, place_of
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.errors import Error

RUN_NAMES = ("encodedpixels", "rle", "rlemask", "maskrle", "segmentation", "encoding", "annotation", "mask")
MAX_RUN_CHARACTERS = 2**24
NO_RUNS = {*MISSING, "-1", "[]"}
_RUNS = re.compile(r"[\[']*[0-9]+[',]* +'?[0-9]+")
# As in `Image_Label`, whose cells are such as `7.jpg_Fish`.
_WITH_A_CLASS = re.compile(r"(.+\.[A-Za-z]{3,4})_(.+)")
_CLASS_NAMES = (*LABEL_NAMES, "classid", "categoryid", "labelid")


class MaskColumn(NamedTuple):
    """Where a picture has a row for each class or object, `classes` may say which."""

    column: Column
    has_runs: bool
    classes: Column | None


def column_of(sheet: Sheet, reading: Reading) -> MaskColumn | None:
    """`--label-column` may name it, the column of classes, or both."""
    if not reading.allows_masks:
        return None
    places = [place_of(given, [column.title or "" for column in sheet.columns]) for given in reading.label_column]
    if None in places:
        return None
    named = [sheet.columns[place or 0] for place in places]
    is_told, others = reading.kind == MASKS, [column for column in sheet.columns if column is not sheet.files]
    found = [column for column in named if _has_files(column.cells) or (is_told and are_runs(column.cells))]
    if not found:
        found = [column for column in others if _has_files(column.cells)]
        found = [column for column in found if are_masks(column.title, column.cells)] or (found if is_told else [])
        found = found or [column for column in others if names_runs(column.title or "", column.cells)]
    if not found or (named and not is_told and found[0] not in named):
        return None
    if found[1:]:
        raise Error(f"{sheet.origin} has masks in {found[0]} and in {found[1]}.\nName one with --label-column.")
    titled = [column for column in others if column.is_named(_CLASS_NAMES)]
    classes = next((column for column in (*named, *titled) if column is not found[0]), None)
    has_runs = not _has_files(found[0].cells)
    if classes and not (has_runs or is_told or named):
        if reading.file_column:
            return None
        raise Error(
            f"{sheet.origin} has masks in {found[0]}, and labels in {classes}.\n"
            f"Pass --task segmentation for the masks, or --label-column {classes.title} for the labels."
        )
    return MaskColumn(found[0], has_runs, classes)


def _some(cells: Iterable[str]) -> list[str]:
    return list(islice(filterfalse(NO_RUNS.__contains__, cells), SURVEYED))


def _has_files(cells: Iterable[str]) -> bool:
    some = _some(cells)
    return 2 * sum(is_picture(cell[-9:]) for cell in some) > len(some)


def are_masks(title: str | None, paths: Iterable[str]) -> bool:
    """Those of a column of files."""
    return annotations.is_derived(title or "") or all(map(annotations.is_derived, _some(paths)))


def are_runs(cells: Iterable[str]) -> bool:
    some = _some(cells)
    return 2 * sum(bool(_RUNS.match(cell)) for cell in some) > len(some)


def names_runs(title: str, cells: Sequence[str]) -> bool:
    """Only the first few names need no cells to show it."""
    return bool(columns_named([title], RUN_NAMES[:4]) or (columns_named([title], RUN_NAMES) and are_runs(cells)))


def cell_limit(header: Sequence[str]) -> int:
    return MAX_RUN_CHARACTERS if columns_named(header, RUN_NAMES) else MAX_CELL


def picture_and_class(cell: str) -> tuple[str, str]:
    match = None if is_picture(cell) else _WITH_A_CLASS.fullmatch(cell)
    return (match[1], match[2]) if match and is_picture(match[1]) else (cell, "")
