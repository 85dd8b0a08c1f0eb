"""Makes a table of samples of a `Sheet`: `choice` picks the columns of labels, and `meaning` reads them."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from cnn_mr.datasets.labels import TAGS, TEXTS, VALUES, Targets
from cnn_mr.datasets.readers.labels import choice, units
from cnn_mr.datasets.readers.labels.meaning import targets_in
from cnn_mr.datasets.readers.labels.pattern import groups_in
from cnn_mr.datasets.readers.labels.sheet import MAYBE_MISSING, Column, Sheet, left_out, marked_splits
from cnn_mr.datasets.readers.options import Reading
from cnn_mr.datasets.readers.workspace import Source
from cnn_mr.datasets.samples import Pictures, Samples, Splits, Store, split_numbers
from cnn_mr.datasets.source import DEFAULT_KIND, class_name, is_only_a_split, shared_levels, split_named
from cnn_mr.errors import Error

log = logging.getLogger(__name__)


def table_of(
    sheet: Sheet, pictures: Store | Pictures, names: Sequence[str], reading: Reading, splits: Splits | None = None
) -> Samples:
    """Each of the sheet's rows is a picture with that name. A column of splits comes before the `splits`."""
    samples = every_row(sheet, pictures, names, reading)
    if not sheet.split_column(reading):
        samples = split_by_folders(samples, samples.names) if splits is None else replace(samples, splits=splits)
    return labelled_rows(samples, sheet, reading)


def every_row(sheet: Sheet, pictures: Store | Pictures, names: Sequence[str], reading: Reading) -> Samples:
    """Even those that have no label. All are for training, unless a column says otherwise."""
    matched = _matched(sheet, names, reading.label_pattern) if reading.label_pattern else []
    sheet = replace(sheet, columns=[*sheet.columns, *matched])
    named = list(dict.fromkeys(sheet.called(given, "--label-column") for given in reading.label_column))
    group = sheet.called(reading.group_column, "--group-column") if reading.group_column else None
    split = sheet.split_column(reading)
    others = [column for column in matched or sheet.columns if column not in (sheet.files, group, split, *named)]
    if reading.kind == VALUES:
        named, others = ([part for column in columns for part in column.parts()] for columns in (named, others))
    columns = named
    try:
        columns = named or _label_columns(sheet, others, names, reading)
        targets = targets_in(sheet, columns, reading) if columns else Targets.none(len(names))
    except Error:
        if reading.needs_labels or named:
            raise
        targets = Targets.none(len(names))
    samples = Samples.of(pictures, targets, names)
    if split:
        samples = replace(samples, splits=split_numbers(marked_splits(split) or _splits(sheet, split)))
    free = [column for column in sheet.columns if column not in (sheet.files, split, *columns)]
    if not reading.no_groups and (grouping := [group] if group else units.grouping(free)):
        return replace(samples, groups=units.groups_of(grouping), grouped_by=grouping[0].name)
    return samples


def _label_columns(sheet: Sheet, others: Sequence[Column], names: Sequence[str], reading: Reading) -> list[Column]:
    """A column of patients or subjects has the labels only if nothing else does, or if the model's are in it."""
    aside = [column for column in others if units.is_unit(column) and column.name not in reading.known]
    rest = [column for column in others if column not in aside]
    if columns := choice.label_columns(sheet, rest, reading) or _folders(names, reading):
        return columns
    if not reading.needs_labels:
        known = set(reading.known)
        aside = [column for column in aside if known and known.issuperset(map(class_name, column.cells))]
    elif len(aside) == 1:
        log.warning("No other column has labels, so they are taken from %s.", aside[0])
    return choice.label_columns(sheet, aside, reading)


def labelled_rows(samples: Samples, sheet: Sheet, reading: Reading) -> Samples:
    """A row with no label is an error, unless it is to be skipped, or the whole test split's labels are withheld."""
    if not (reading.needs_labels and samples.targets.has_labels and None in samples.targets.distinct):
        return samples
    is_missing, is_test = samples.targets.numbers == samples.targets.distinct.index(None), samples.are_in("test")
    notes, is_withheld = [], is_test.any() and is_missing[is_test].all()
    if is_withheld:
        notes.append("Leaving out the test split, which has no labels.")
    if rows := np.flatnonzero(is_missing & ~is_test if is_withheld else is_missing).tolist():
        lack = "text" if samples.targets.kind == TEXTS else "label"
        if not reading.skip_bad:
            advice = "Add one, or pass --skip-bad to leave such rows out."
            marks = MAYBE_MISSING.intersection(column.cells[rows[0]] for column in sheet.columns)
            if marks and not reading.task:
                advice += f" If `{min(marks)}` is a class, pass --task classification."
            raise sheet.error(rows[0], f"`{samples.names[rows[0]]}` has no {lack}.\n{advice}")
        notes += left_out([str(sheet.place(row)) for row in rows], "row", f"with no {lack}")
    return replace(samples[~is_missing], notes=notes)


def split_by_folders(samples: Samples, paths: Iterable[str]) -> Samples:
    """If some of its pictures lie in a folder such as `val`, and others elsewhere. A class is no split."""
    folders = [path.rpartition("/")[0] for path in paths]
    parts = {folder: folder.split("/") for folder in set(folders)}
    shared = shared_levels(parts.values())
    classes = {label.casefold() for label in samples.targets.distinct if isinstance(label, str)}
    named = {
        folder: next((part for part in path[shared:] if split_named(part) and part.casefold() not in classes), "")
        for folder, path in parts.items()
    }
    splits = {folder: split_named(name) for folder, name in named.items()}
    if "train" not in splits.values():  # Then `test tubes` or `dev kit` is only a folder.
        splits = {folder: split_named(name) if is_only_a_split(name) else None for folder, name in named.items()}
    divided = replace(samples, splits=split_numbers(map(splits.__getitem__, folders)))
    if samples.targets.kind == DEFAULT_KIND and not all(map(is_only_a_split, filter(None, named.values()))):
        # So it is with `test_tube` and `train_station`, if no class lies in two of these splits.
        pairs = set(zip(samples.targets.numbers.tolist(), divided.splits.tolist(), strict=True))
        return (
            samples if len(pairs) == len(samples.targets.distinct) and None not in samples.targets.distinct else divided
        )
    return divided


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
    """Google's lists leave some pictures `UNASSIGNED`."""
    splits = list(map(cache(lambda cell: "train" if cell == "UNASSIGNED" else split_named(cell)), column.cells))
    if None in splits:
        row, advice = splits.index(None), f"If {column} is not the split, rename that column."
        raise sheet.error(row, f"the split should be train, val or test, not `{column.cells[row]}`. {advice}")
    return splits
