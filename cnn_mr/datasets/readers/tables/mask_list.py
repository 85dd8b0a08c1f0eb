"""Reads a list whose labels are masks. A picture may have several rows, each with a class's or an object's."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cnn_mr.datasets.labels import MASKS, Targets
from cnn_mr.datasets.masks.regions import Legend, Mask, MaskFile, RunLengths
from cnn_mr.datasets.readers.labels.sheet import MISSING
from cnn_mr.datasets.readers.masks import legends, runs
from cnn_mr.datasets.readers.masks.table import (
    FOREGROUND,
    Entry,
    folder_of,
    larger_first,
    legend_of,
    region_name,
    samples_of,
    with_masks,
)
from cnn_mr.datasets.readers.tables.file_list import FileList
from cnn_mr.datasets.readers.tables.mask_columns import NO_RUNS, MaskColumn, picture_and_class
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Samples
from cnn_mr.datasets.source import natural_order, split_named

log = logging.getLogger(__name__)

_TABLES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")


def read(file_list: FileList, masks: MaskColumn, source: Source) -> Samples:
    sheet, reading = file_list.sheet, source.reading
    assert sheet.files
    rows = file_list.unlabelled_rows(reading, without=[masks.column, masks.classes])
    by_picture = defaultdict[str, list[int]](list)
    for row, (store, number) in enumerate(rows.pictures.encoded()):
        by_picture[store.file(number)].append(row)
    for path, its in by_picture.items():
        if other := next((row for row in its if rows.splits[row] != rows.splits[its[0]]), None):
            raise sheet.error(other, f"{path} is in two splits.")
    samples = rows[np.array([its[0] for its in by_picture.values()])]
    names = masks.classes.cells if masks.classes else [picture_and_class(cell)[1] for cell in sheet.files.cells]
    # pandas writes 3.0 in a column that has gaps.
    names = ["" if name in MISSING else re.sub(r"^([0-9]+)\.0$", r"\1", name) for name in names]
    legend: Legend | None
    if masks.has_runs:
        labels, legend = _of_runs(file_list, masks, by_picture, names, samples)
    else:
        labels, legend = _of_files(file_list, masks, by_picture, names, rows, source)
    samples = replace(samples, targets=replace(Targets.of(MASKS, labels), legend=legend))
    if not samples.targets.has_labels:
        return samples
    if masks.has_runs and all(cell not in NO_RUNS for cell in masks.column.cells) and not sheet.split_column(reading):
        samples = _with_negatives(file_list, list(by_picture), samples)
    return with_masks(samples, reading)


def _class_of(file_list: FileList, names: Sequence[str], row: int) -> str:
    return region_name(names[row], file_list.sheet.place(row))


def _of_files(
    file_list: FileList,
    masks: MaskColumn,
    by_picture: dict[str, list[int]],
    names: Sequence[str],
    rows: Samples,
    source: Source,
) -> tuple[list[Mask | None], Legend | None]:
    """If pictures have several rows, each file is that of its row's class."""
    root, cells = file_list.finder.root, [cell.replace("\\", "/") for cell in masks.column.cells]
    given = [row for row, cell in enumerate(cells) if cell not in NO_RUNS]
    splits = file_list.splits_of(rows, source.reading)
    found = file_list.finder.paths([cells[row] for row in given], [splits[row] for row in given], masks=True)
    paths = dict(zip(given, found, strict=True))
    own = {
        picture: list({paths[row]: row for row in its if row in paths}.values()) for picture, its in by_picture.items()
    }
    several = next((its for its in own.values() if its[1:]), None)
    if several and not any(names):
        raise file_list.sheet.error(several[1], f"this picture has another mask, {cells[several[0]]}.")
    classes = {row: _class_of(file_list, names, row) for row in given} if several else {}
    labels = list[Mask | None]()
    for picture, its in own.items():
        files = tuple(MaskFile(root.address(paths[row]), root.shown(paths[row]), classes.get(row)) for row in its)
        origin = files[0].shown if files and not classes else f"{file_list.shown} ({picture})"
        labels.append(Mask(origin, files) if files else None)
    if classes:
        return labels, legend_of(sorted(set(classes.values()), key=natural_order), file_list.shown)
    return labels, legends.around(source.within(root), map(folder_of, found))


def _of_runs(
    file_list: FileList, masks: MaskColumn, by_picture: dict[str, list[int]], names: Sequence[str], samples: Samples
) -> tuple[list[Mask | None], Legend]:
    """A split with no run at all has its masks withheld."""
    sheet, origin, are_named = file_list.sheet, file_list.shown, any(names)
    regions = {
        row: RunLengths(_class_of(file_list, names, row) if are_named else FOREGROUND, runs.runs_in(cell, place))
        for row, cell in enumerate(masks.column.cells)
        if cell not in NO_RUNS and (place := sheet.place(row))
    }
    own = [[regions[row] for row in its if row in regions] for its in by_picture.values()]
    filled = [number for number, its in enumerate(own) if its]
    some = filled[:: 1 + len(filled) // runs.LOOKED_AT]
    pictures = samples.pictures[np.array(some, np.intp)].addresses()
    if by_rows := runs.go_by_rows(pictures, [np.concatenate([one.runs for one in own[number]]) for number in some]):
        log.info("The runs in %s go along the rows, since that fits its pictures better.", origin)
    with_runs = set(samples.splits[filled].tolist())
    labels = [
        Mask(f"{origin} ({picture})", larger_first(region._replace(by_rows=by_rows) for region in its))
        if split in with_runs
        else None
        for picture, its, split in zip(by_picture, own, samples.splits.tolist(), strict=True)
    ]
    classes = {_class_of(file_list, names, row) for row, name in enumerate(names) if name} or {FOREGROUND}
    return labels, legend_of(sorted(classes, key=natural_order), origin)


def _with_negatives(file_list: FileList, listed: Sequence[str], samples: Samples) -> Samples:
    """A list of only the pictures that show something says that the rest of their folder shows nothing.

    It cannot say so if another list may have those, or if it is a DataFrame, which may be a selection.
    """
    finder, origin, folders = file_list.finder, file_list.shown, set(map(folder_of, listed))
    tables = [name for name in finder.around.files_ending(*_TABLES) if not legends.is_legend(name)]
    if file_list.table.path.name not in tables or len(folders) > 1:
        return samples
    others = sorted({path for path in finder.root.pictures() if folder_of(path) in folders}.difference(listed))
    if not others:
        return samples
    if split_named(*folders) == "train":
        tables = [name for name in tables if split_named(name) != "test" and "submission" not in name.lower()]
    if tables != [file_list.table.path.name]:
        log.info(
            "%s lacks %s pictures, which are not taken as background, since other tables may have them.",
            origin,
            f"{len(others):,}",
        )
        return samples
    entries = [Entry(path, Mask(f"{origin} ({path})", ()), None) for path in others]
    note = f"{origin} has no empty mask, so the {len(others):,} pictures that it does not list are all background."
    return Samples.joined([samples, samples_of(finder.root, entries, samples.targets.legend, [note])])
